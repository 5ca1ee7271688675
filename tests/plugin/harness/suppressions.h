// Faults in libraries under the plugin, which it can do nothing about.
#pragma once

namespace weft::test {

// libfabric 1.17's net provider leaks for each endpoint and each socket, from functions that have
// no symbol. So all of libfabric's leaks are excused, until a rank finds that it has another
// version. There, a handle that the plugin fails to close is reported.
void stop_excusing_libfabric_leaks();

}  // namespace weft::test
