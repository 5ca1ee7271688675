// Lets NCCL find Weft under the default plugin name. NCCL 2.27 to 2.29 forget NCCL_NET_PLUGIN when
// they unload the plugin after the last communicator. For the next communicator they open
// libnccl-net.so, which may be missing or may be another plugin.
#pragma once

namespace weft::plugin::api {

// Makes dlopen("libnccl-net.so") lead to this library for the rest of the process's life, or logs
// that it cannot.
void answer_to_default_name() noexcept;

}  // namespace weft::plugin::api
