ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

AM_CPPFLAGS = -iquote $(srcdir)/src -iquote $(srcdir)/include -iquote include -iquote $(srcdir)/tests \
  -DFMT_HEADER_ONLY
AM_CXXFLAGS = -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror=pointer-arith \
  -fPIC -fvisibility=hidden -fvisibility-inlines-hidden -pthread $(WEFT_CXXFLAGS)

# Distributions turn LTO on. The data path is flattened already, and across files that would take
# in the whole plugin and link for many minutes.
%.o: override CXXFLAGS += -fno-lto

bin_PROGRAMS =
noinst_LIBRARIES =
check_PROGRAMS =
check_LIBRARIES =
TESTS =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE README.md debian docs examples include scripts src \
  weft.spec

include src/units.am
include src/common/module.am
include src/tracing_impl/module.am
include src/engine/module.am
include src/topology/module.am
include src/gpu/module.am
include src/ofi/module.am
include src/plugin/module.am
include src/tuner/module.am
include src/tool/module.am
include tests/tests.am
