// Draws lines and reads keys with ncurses.
#include "tool/stats/screen.h"

// Without this, curses.h defines macros such as `erase` and `move`, which break C++ code.
#define NCURSES_NOMACROS
#include <curses.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "common/format.h"
#include "common/text.h"

namespace weft::tool::stats {
namespace {

constexpr short kWarningPair = 1, kFailurePair = 2;

// The ncurses of the portable archive would look for descriptions of terminals only where it was
// built. So the search is extended to the archive's own share/terminfo and the usual folders.
void extend_terminfo_search() {
  std::error_code ignored;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const std::string folders =
      formatted("{}:/etc/terminfo:/lib/terminfo:/usr/share/terminfo:{}/share/terminfo",
                environment("TERMINFO_DIRS"), program.parent_path().parent_path().string());
  setenv("TERMINFO_DIRS", folders.c_str(), 1);
}

// The number of rows for lines. The last row of the terminal says which keys work.
int page_rows() { return std::max(getmaxy(stdscr) - 1, 1); }

int attributes_of(output::Emphasis emphasis, bool has_colour) {
  if (emphasis == output::Emphasis::none) return A_NORMAL;
  if (emphasis == output::Emphasis::heading || !has_colour) return A_BOLD;
  return COLOR_PAIR(emphasis == output::Emphasis::warning ? kWarningPair : kFailurePair);
}

void draw_row(int row, const std::string& text, int attributes) {
  wattrset(stdscr, attributes);
  mvwaddnstr(stdscr, row, 0, text.c_str(), getmaxx(stdscr));
}

}  // namespace

std::unique_ptr<Screen> Screen::open() {
  extend_terminfo_search();
  // The size comes from the terminal itself. If LINES and COLUMNS were obeyed, a shell that exports
  // them would fix the size for good.
  unsetenv("LINES");
  unsetenv("COLUMNS");
  // ncurses reads its input to report a resize, so it gets an empty one if there is no keyboard.
  static std::FILE* const input = isatty(STDIN_FILENO) != 0 ? stdin : std::fopen("/dev/null", "re");
  SCREEN* const terminal = newterm(nullptr, stdout, input);
  return terminal ? std::make_unique<Screen>(terminal) : nullptr;
}

Screen::Screen(::screen* terminal)
    : terminal_(terminal),
      has_keyboard_(isatty(STDIN_FILENO) != 0),
      has_colour_(has_colors() && environment("NO_COLOR").empty()) {
  cbreak();
  noecho();
  keypad(stdscr, true);
  nodelay(stdscr, true);
  curs_set(0);
  if (!has_colour_) return;
  constexpr short kDefaultColour = -1;
  start_color();
  use_default_colors();
  init_pair(kWarningPair, COLOR_YELLOW, kDefaultColour);
  init_pair(kFailurePair, COLOR_RED, kDefaultColour);
}

Screen::~Screen() {
  endwin();
  delscreen(terminal_);
}

void Screen::show(Layout layout) {
  layout_ = std::move(layout);
  lay_out();
  draw();
}

void Screen::lay_out() {
  if (!layout_) return;
  lines_ = layout_({.columns = static_cast<std::size_t>(getmaxx(stdscr)),
                    .rows = static_cast<std::size_t>(page_rows())});
}

void Screen::draw() {
  const int count = static_cast<int>(lines_.size()), rows = std::min(page_rows(), count);
  first_line_ = std::clamp(first_line_, 0, count - rows);
  werase(stdscr);
  for (int row = 0; row < rows; ++row) {
    const output::Line& line = lines_[first_line_ + row];
    draw_row(row, line.text, attributes_of(line.emphasis, has_colour_));
  }
  std::string keys = has_keyboard_ ? "q quits" : "Ctrl-C quits";
  if (rows < count) {
    keys += formatted(". Lines {} to {} of {}{}", first_line_ + 1, first_line_ + rows, count,
                      has_keyboard_ ? ": arrows, PgUp and PgDn scroll" : "");
  }
  draw_row(page_rows(), keys, A_REVERSE);
  wrefresh(stdscr);
}

// Returns false if the key asks to quit.
bool Screen::handle_key(int key) {
  if (key == 'q' || key == 'Q') return false;
  if (key == KEY_RESIZE) lay_out();
  if (key == KEY_UP) --first_line_;
  if (key == KEY_DOWN) ++first_line_;
  if (key == KEY_PPAGE) first_line_ -= page_rows();
  if (key == KEY_NPAGE || key == ' ') first_line_ += page_rows();
  if (key == KEY_HOME) first_line_ = 0;
  draw();
  return true;
}

bool Screen::wait(std::chrono::milliseconds time) {
  using std::chrono::milliseconds;
  // A resize normally interrupts the poll. This limit covers one that comes just before it.
  constexpr milliseconds kLongestPoll{200};
  const auto end = std::chrono::steady_clock::now() + time;
  for (milliseconds left = time; left.count() > 0;
       left = std::chrono::ceil<milliseconds>(end - std::chrono::steady_clock::now())) {
    pollfd keyboard{.fd = has_keyboard_ ? STDIN_FILENO : -1, .events = POLLIN};
    ::poll(&keyboard, 1, static_cast<int>(std::min(left, kLongestPoll).count()));
    if ((keyboard.revents & (POLLHUP | POLLERR)) != 0) return false;
    for (int key = wgetch(stdscr); key != ERR; key = wgetch(stdscr)) {
      if (!handle_key(key)) return false;
    }
  }
  return true;
}

}  // namespace weft::tool::stats
