// Gathers the definitions of all of Engine's functions. Include this in one unit for each
// transport, and write `template class weft::engine::Engine<TheTransport>;` there. Other code
// includes engine.h.
#pragma once

#include "engine/connection/lifecycle_impl.h"
#include "engine/dispatch_impl.h"
#include "engine/failover/barriers_impl.h"
#include "engine/failover/withdraw_impl.h"
#include "engine/fast_path.h"
#include "engine/p2p/egress_impl.h"
#include "engine/peer/control_queue_impl.h"
#include "engine/progress_impl.h"
#include "engine/rma/rma_impl.h"
