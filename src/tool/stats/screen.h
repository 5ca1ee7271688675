// The full-screen display of `weft top`, which scrolls, follows a resize and quits on `q`.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "tool/output/line.h"

struct screen;  // What ncurses calls SCREEN.

namespace weft::tool::stats {

class Screen {
 public:
  // Returns the lines to show in an area. Lines beyond its height are reached by scrolling.
  using Layout = std::function<std::vector<output::Line>(output::Area)>;

  // Takes over the terminal on standard output until the Screen is destroyed. Returns null if
  // ncurses has no description of that terminal.
  static std::unique_ptr<Screen> open();
  explicit Screen(::screen* terminal);
  Screen(const Screen&) = delete;
  ~Screen();

  // `layout` is called now, and again after each resize.
  void show(Layout layout);
  // Handles keys and resizes for that long. Returns false as soon as the user quits or the terminal
  // hangs up.
  bool wait(std::chrono::milliseconds time);

 private:
  void lay_out();
  void draw();
  bool handle_key(int key);

  ::screen* terminal_;
  // False if standard input is not the keyboard, in which case none of it is consumed.
  bool has_keyboard_;
  bool has_colour_;
  Layout layout_;
  std::vector<output::Line> lines_;
  int first_line_ = 0;  // The index in `lines_` of the top row.
};

}  // namespace weft::tool::stats
