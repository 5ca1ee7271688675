ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

# -iquote, because libfabric's headers are in a folder called rdma too.
AM_CPPFLAGS = -iquote $(srcdir)/include -iquote include -iquote $(srcdir)/tests -DFMT_HEADER_ONLY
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
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE README.md debian docs examples include scripts weft.spec

include src/tracing.am
include src/plugin.am
include src/tool.am
include src/topology.am
include src/accelerator.am
include src/tuner.am
include tests/tests.am
