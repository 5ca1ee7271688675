// The simulator's one instance of the engine.
#include "engine/engine_impl.h"
#include "sim/transport.h"

template class weft::engine::Engine<weft::sim::Transport>;
