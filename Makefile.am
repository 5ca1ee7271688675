# The one Makefile of the build. Each module and each folder of tests adds its part at the end.
ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

AM_CPPFLAGS = -iquote $(srcdir)/src -iquote $(srcdir)/include -iquote include -iquote $(srcdir)/tests \
  -DFMT_HEADER_ONLY
AM_CXXFLAGS = -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror=pointer-arith \
  -fPIC -fvisibility=hidden -fvisibility-inlines-hidden -pthread $(WEFT_CXXFLAGS)

# Distributions turn link-time optimisation on. The data path's functions inline everything that they
# can see, so with it they would inline the whole plugin, and the link would take many minutes.
%.o: override CXXFLAGS += -fno-lto

bin_PROGRAMS =
noinst_LIBRARIES =
check_PROGRAMS =
check_LIBRARIES =
CLEANFILES =

# Automake would copy a folder from the build as well as from the source, objects included. So the
# files under include, src and tests are found by their names.
distributed_suffixes = cpp csv h ini map py sh supp
distributed_sources = $(shell cd $(srcdir) && find include src tests -type f ! -name selected.h \
  '(' -false $(distributed_suffixes:%=-o -name '*.%') ')')
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE README.md SECURITY.md debian docs examples scripts \
  weft.spec $(distributed_sources) tests/.clang-tidy tests/efa/control tests/efa/run tests/gpu/run \
  tests/nccl/run tests/nccl/start_rank tests/tracing/isolate

include src/units.am
include src/common/module.am
include src/tracing_impl/module.am
include src/engine/module.am
include src/diagnosis/module.am
include src/topology/module.am
include src/gpu/module.am
include src/ofi/module.am
include src/plugin/module.am
include src/tuner/module.am
include src/redirect/module.am
include src/tool/module.am
include tests/tests.am
