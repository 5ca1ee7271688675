// Lets Debian's NCCL archives link with a glibc older than 2.38. Debian builds the archives with
// 2.38 or later, which has new names for six functions, and this file defines those names. The new
// functions differ from the old only in also reading binary numbers.
#include <cstdarg>

extern "C" {

// The old functions are declared by hand, because a newer glibc's headers would redirect them to
// the new names.
long strtol(const char* text, char** end, int base);
unsigned long strtoul(const char* text, char** end, int base);
int vsscanf(const char* text, const char* format, std::va_list values);
int vfscanf(void* file, const char* format, std::va_list values);

// NOLINTBEGIN(bugprone-reserved-identifier)
long __isoc23_strtol(const char* text, char** end, int base) { return strtol(text, end, base); }
long __isoc23_strtoll(const char* text, char** end, int base) { return strtol(text, end, base); }
unsigned long __isoc23_strtoul(const char* text, char** end, int base) {
  return strtoul(text, end, base);
}
unsigned long __isoc23_strtoull(const char* text, char** end, int base) {
  return strtoul(text, end, base);
}

int __isoc23_sscanf(const char* text, const char* format, ...) {
  std::va_list values;
  va_start(values, format);
  const int matched = vsscanf(text, format, values);
  va_end(values);
  return matched;
}

int __isoc23_fscanf(void* file, const char* format, ...) {
  std::va_list values;
  va_start(values, format);
  const int matched = vfscanf(file, format, values);
  va_end(values);
  return matched;
}
// NOLINTEND(bugprone-reserved-identifier)
}
