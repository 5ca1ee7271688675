// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-or-later
// The memory that the valgrind tool in meter.cpp shares with the program that runs under it.
#pragma once

namespace model {

// What one thread has executed, leaving out the rig's own code.
struct Counts {
  unsigned long own;        // Instructions in the plugin.
  unsigned long libfabric;  // Instructions in libfabric.
  unsigned long libraries;  // Instructions in every other library, which is mostly the C library.
  unsigned long locked;     // Locked instructions, in any of those three.
  unsigned long fences;
  unsigned long doorbells;
};

// One store by libfabric to Meter::doorbells, with its thread's counts at that moment.
struct DoorbellWrite {
  unsigned doorbell, value;
  Counts counts;
};

struct Meter {
  // The client request that returns the Meter's address. Its two arguments are the canonical paths
  // of the rig and of the plugin, which must stay valid.
  static constexpr unsigned kAttach = 'M' << 24 | 'E' << 16;
  static constexpr unsigned kDoorbells = 8192, kLogSize = 65536;

  Counts counts;  // The counts of the thread that reads them.
  // The number of writes since the rig last emptied the log. Those beyond kLogSize are lost.
  unsigned logged;
  DoorbellWrite log[kLogSize];
  unsigned doorbells[kDoorbells];
};

}  // namespace model
