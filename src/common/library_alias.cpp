// Makes an alias by loading an empty library from a memfd.
//
// The dynamic loader looks among the loaded libraries for a matching soname before it searches any
// folder, and dlsym looks in a library's dependencies. So the empty library has the new name as its
// soname, and depends on the target.
#include "common/library_alias.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <filesystem>

#include "common/format.h"

// The linker defines __ehdr_start as the ELF header of the library or program that holds this code.
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;  // NOLINT

namespace weft {
namespace {

struct Names {
  char none[1] = "";
  char soname[64] = "", needed[64] = "";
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
  Alias alias{.header = __ehdr_start,  // Our own header supplies the architecture.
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
  header.e_type = ET_DYN;
  header.e_entry = header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  header.e_phoff = offsetof(Alias, segments);
  header.e_phnum = std::size(alias.segments);
  return alias;
}

}  // namespace

bool add_library_alias(std::string_view name, std::string_view target) {
  Alias alias = make_alias();
  name.copy(alias.names.soname, sizeof alias.names.soname - 1);
  target.copy(alias.names.needed, sizeof alias.names.needed - 1);
  const int file = memfd_create("weft-alias", MFD_CLOEXEC);
  // The path names our process id, because a debugger opens the path too and has its own
  // /proc/self.
  std::error_code no_proc;
  const std::string folder = std::filesystem::canonical("/proc/self/fd", no_proc);
  const bool loaded = write(file, &alias, sizeof alias) == sizeof alias &&
                      dlopen(formatted("{}/{}", folder, file).c_str(), RTLD_NOW | RTLD_LOCAL);
  // The memfd of a loaded alias is never closed. A later file with the same descriptor number would
  // have the same path, and the loader would mistake it for the alias.
  if (!loaded && file >= 0) close(file);
  return loaded;
}

}  // namespace weft
