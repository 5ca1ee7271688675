#include "bench/queues.h"

#include "base/format.h"

namespace weft::bench {

void throw_wrong_size(int peer, std::size_t sent, int reported) {
  throw std::runtime_error(
      formatted("rank {} sent {} bytes, but the plugin's test reported {}", peer, sent, reported));
}

}  // namespace weft::bench
