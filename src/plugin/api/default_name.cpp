// Makes the name libnccl-net.so lead to this plugin, by loading an empty library from a memfd.
//
// The dynamic loader looks among the loaded libraries for a matching soname before it searches any
// folder, and dlsym looks in a library's dependencies. So the empty library has the soname
// libnccl-net.so, and depends on the plugin. Giving the plugin itself that soname would make
// ldconfig list it under that name only, and replace another plugin's link.
#include "plugin/api/default_name.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <cstddef>
#include <filesystem>
#include <mutex>

#include "common/format.h"
#include "common/log.h"
#include "common/unique_fd.h"
#include "plugin/api/boundary.h"

// The linker defines __ehdr_start as the plugin's own ELF header.
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;  // NOLINT

namespace weft::plugin::api {
namespace {

struct Names {
  char none[1] = "";
  char soname[sizeof "libnccl-net.so"] = "libnccl-net.so";
  char needed[sizeof "libnccl-net-weft.so"] = "libnccl-net-weft.so";
};

// The complete image of a shared library that has no code and no symbol. Its addresses equal its
// file offsets.
struct Alias {
  ElfW(Ehdr) header;
  ElfW(Phdr) segments[3];
  ElfW(Dyn) dynamic[8];
  ElfW(Sym) null_symbol;
  ElfW(Word) hash_table[4];
  Names names;
};

ElfW(Phdr) segment(ElfW(Word) type, std::size_t offset, std::size_t size, std::size_t alignment) {
  return {.p_type = type,
          .p_flags = PF_R | PF_W,
          .p_offset = offset,
          .p_vaddr = offset,
          .p_filesz = size,
          .p_memsz = size,
          .p_align = alignment};
}

Alias make_alias() {
  Alias alias{.header = __ehdr_start,  // The plugin's own header supplies the architecture.
              .segments = {segment(PT_LOAD, 0, sizeof(Alias), getpagesize()),
                           segment(PT_DYNAMIC, offsetof(Alias, dynamic), sizeof alias.dynamic, 8),
                           // Without PT_GNU_STACK, the loader would make every stack executable.
                           segment(PT_GNU_STACK, 0, 0, 16)},
              .dynamic = {{DT_SONAME, {offsetof(Names, soname)}},
                          {DT_NEEDED, {offsetof(Names, needed)}},
                          {DT_STRTAB, {offsetof(Alias, names)}},
                          {DT_STRSZ, {sizeof(Names)}},
                          {DT_SYMTAB, {offsetof(Alias, null_symbol)}},
                          {DT_SYMENT, {sizeof alias.null_symbol}},
                          {DT_HASH, {offsetof(Alias, hash_table)}},
                          {DT_NULL, {0}}},
              // The hash table has one bucket and one chain, both empty.
              .hash_table = {1, 1, STN_UNDEF, STN_UNDEF}};
  ElfW(Ehdr)& header = alias.header;
  header.e_entry = header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  header.e_phoff = offsetof(Alias, segments);
  header.e_phnum = std::size(alias.segments);
  return alias;
}

bool load_alias() {
  const Alias alias = make_alias();
  // The memfd is never closed. A later file with the same descriptor number would have the same
  // path, and the loader would mistake it for the alias.
  static const UniqueFd& file = *new UniqueFd(memfd_create("weft-alias", MFD_CLOEXEC));
  // The path names our process id, because a debugger opens the path too and has its own
  // /proc/self.
  std::error_code no_proc;
  const std::string folder = std::filesystem::canonical("/proc/self/fd", no_proc);
  return write(file.number(), &alias, sizeof alias) == sizeof alias &&
         dlopen(formatted("{}/{}", folder, file.number()).c_str(), RTLD_NOW | RTLD_LOCAL);
}

bool default_name_leads_here() {
  void* const library = dlopen(Names().soname, RTLD_NOW | RTLD_NOLOAD);
  if (!library) return false;
  Dl_info found{};
  dladdr(dlsym(library, "ncclNetPlugin_v10"), &found);
  dlclose(library);
  return found.dli_fbase == &__ehdr_start;
}

void claim_default_name() {
  if (default_name_leads_here() || (load_alias() && default_name_leads_here())) return;
  log(Severity::startup,
      "cannot answer to the name libnccl-net.so, which NCCL 2.27 to 2.29 look for once every "
      "communicator has been destroyed. With those, set NCCL_NET_PLUGIN_REF_COUNT=1");
}

}  // namespace

void answer_to_default_name() noexcept {
  static std::once_flag once;
  at_boundary("answering to the name libnccl-net.so", []() -> Result<> {
    std::call_once(once, claim_default_name);
    return {};
  });
}

}  // namespace weft::plugin::api
