dnl Finds Weft's dependencies and declares the build's options, which docs/install.md describes.
AC_INIT([Weft], [0.1.0], [], [weft])
AC_CONFIG_SRCDIR([include/nccl/abi.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CXX
AC_PROG_CXXCPP
AC_PROG_RANLIB
AC_PROG_LN_S
AC_LANG([C++])

CXX="$CXX -std=c++20"
CXXCPP="$CXXCPP -std=c++20"
AC_MSG_CHECKING([for C++20])
AC_COMPILE_IFELSE(
  [AC_LANG_PROGRAM([[#include <source_location>
                     #include <span>]], [[return std::source_location::current().line() == 0;]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   AC_MSG_ERROR([$CXX cannot compile C++20: install g++ 11 or later, or clang 16 or later])])

dnl Before glibc 2.34, dlopen is in a library of its own.
AC_SEARCH_LIBS([dlopen], [dl])

WEFT_LIBRARY([libfabric], [FABRIC], [rdma/fabric.h], [fabric], [fi_version],
  [libfabric-dev (RPM: libfabric-devel) or AWS's EFA installer, whose prefix is /opt/amazon/efa])
AC_MSG_CHECKING([for libfabric 1.17 or later])
AC_COMPILE_IFELSE(
  [AC_LANG_PROGRAM([[#include <rdma/fabric.h>
     static_assert(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 17));]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   AC_MSG_ERROR([libfabric is older than 1.17, as Ubuntu 22.04's is: install a newer one and pass --with-libfabric=PREFIX. AWS's EFA installer puts one in /opt/amazon/efa, and conda-forge has libfabric 1.22])])
WEFT_LIBRARY([hwloc], [HWLOC], [hwloc.h], [hwloc], [hwloc_get_api_version],
  [libhwloc-dev (RPM: hwloc-devel)])
WEFT_LIBRARY([sqlite], [SQLITE], [sqlite3.h], [sqlite3], [sqlite3_libversion_number],
  [libsqlite3-dev (RPM: sqlite-devel)])
WEFT_LIBRARY([ncurses], [NCURSES], [curses.h], [ncurses], [endwin],
  [libncurses-dev (RPM: ncurses-devel)])
WEFT_CUDA
WEFT_TRACING
WEFT_HEADER_LIBRARY([fmt/format.h], [libfmt-dev (RPM: fmt-devel)], [fmt])
WEFT_HEADER_LIBRARY([tl/expected.hpp], [libexpected-dev (RPM: expected-devel)], [cpp-expected])
WEFT_HEADER_LIBRARY([CLI/CLI.hpp], [libcli11-dev (RPM: cli11-devel)], [cli11])
WEFT_HEADER_LIBRARY([nlohmann/json.hpp], [nlohmann-json3-dev (RPM: json-devel)], [nlohmann_json])

AC_MSG_CHECKING([for GoogleTest])
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <gmock/gmock.h>]])], [weft_gtest=yes], [weft_gtest=no])
AC_MSG_RESULT([$weft_gtest])
AM_CONDITIONAL([HAVE_GTEST], [test "$weft_gtest" = yes])
AC_PATH_PROGS([PYTEST], [pytest-3 pytest])

AC_ARG_WITH([rdma-core],
  [AS_HELP_STRING([--with-rdma-core=PREFIX],
    [build the emulated EFA device for the tests, with a recent efadv.h])],
  [], [with_rdma_core=no])
AS_IF([test "$with_rdma_core" != no],
  [AS_IF([! grep -qs efadv_query_cq "$with_rdma_core/include/infiniband/efadv.h"],
     [AC_MSG_ERROR([$with_rdma_core/include/infiniband/efadv.h is missing or too old: give --with-rdma-core the prefix of conda-forge's libfabric 2])])
   AC_SUBST([RDMA_CORE_PREFIX], [`cd "$with_rdma_core" && pwd`])])
AM_CONDITIONAL([HAVE_RDMA_CORE], [test "$with_rdma_core" != no])

AC_ARG_ENABLE([default-link],
  [AS_HELP_STRING([--disable-default-link],
    [do not install the link libnccl-net.so, which NCCL loads unasked])])
AS_IF([test "$enable_default_link" != no], [AC_SUBST([DEFAULT_LINK], [libnccl-net.so])])

AC_ARG_ENABLE([ofi-names],
  [AS_HELP_STRING([--enable-ofi-names],
    [also install links for NCCL_NET_PLUGIN=ofi and aws-ofi, the names of aws-ofi-nccl])])
AS_IF([test "$enable_ofi_names" = yes],
  [AC_SUBST([OFI_LINKS], ['libnccl-net-ofi.so libnccl-net-aws-ofi.so'])])

AC_ARG_ENABLE([static-libstdcxx],
  [AS_HELP_STRING([--disable-static-libstdcxx],
    [let the plugins use the libstdc++ of the process, which must then be as new as this one])])
AS_IF([test "$enable_static_libstdcxx" != no && test "${enable_sanitizer:-no}" = no],
  [AC_SUBST([CXX_RUNTIME], [-static-libstdc++])
   weft_ldflags=$LDFLAGS
   LDFLAGS="$LDFLAGS $CXX_RUNTIME"
   AC_LINK_IFELSE([AC_LANG_PROGRAM()], [],
     [AC_MSG_ERROR([libstdc++.a is missing: install libstdc++-static, or pass --disable-static-libstdcxx])])
   LDFLAGS=$weft_ldflags])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WEFT_CXXFLAGS="$WEFT_CXXFLAGS -Werror"])

AC_ARG_ENABLE([assertions],
  [AS_HELP_STRING([--enable-assertions], [abort on a broken internal invariant])])
AS_IF([test "$enable_assertions" = yes],
  [WEFT_CXXFLAGS="$WEFT_CXXFLAGS -D_GLIBCXX_ASSERTIONS"], [WEFT_CXXFLAGS="$WEFT_CXXFLAGS -DNDEBUG"])

AC_ARG_ENABLE([sanitizer],
  [AS_HELP_STRING([--enable-sanitizer=LIST], [build with -fsanitize=LIST, such as address,undefined])],
  [], [enable_sanitizer=no])
AS_CASE([$enable_sanitizer],
  [no], [],
  [yes], [AC_MSG_ERROR([--enable-sanitizer needs a list, such as address,undefined or thread])],
  [WEFT_CXXFLAGS="$WEFT_CXXFLAGS -fsanitize=$enable_sanitizer -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([WEFT_CXXFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
