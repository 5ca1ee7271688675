// Runs the plugin's own threads, such as Weft's backstop, on the virtual clock. They are real
// threads, but only one thread runs at a time, and it runs until it sleeps or waits. The main
// thread, which plays NCCL's threads of every rank, chooses the next one by virtual time.
#pragma once

#include "model/options.h"

namespace model::threads {

// Takes charge of the calling thread, as the main one, and of every thread that is made from now
// on. Earlier threads run freely, and their instructions are never charged for.
void take_charge();

// Runs each of the plugin's threads whose wait has ended by clock::now. The clock advances by the
// time that they take.
void run_due();

// Advances the clock, and meanwhile runs the network and the plugin's threads.
void pass_time(Nanoseconds duration);

}  // namespace model::threads
