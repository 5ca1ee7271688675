// Tells LeakSanitizer of leaks in libfabric, which the plugin can do nothing about.
#pragma once

namespace weft::test {

// libfabric 1.17's net provider leaks for each endpoint and each socket, from functions that have
// no symbol. All of libfabric's leaks are therefore excused, until a rank finds that it has another
// version and calls this function. From then on, a handle that the plugin fails to close is
// reported.
void stop_excusing_libfabric_leaks();

}  // namespace weft::test
