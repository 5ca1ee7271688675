# Nothing that CI does depends on the speed of these, and optimising them takes minutes.
# tests/tests.am does the same for the bodies of the other tests, in every build.
units/tool.o units/tool/doctor.o units/tool/stats.o units/tool/topo.o units/tool/trace.o \
  units/tool/tune.o: override CXXFLAGS += -O0
tests/sim/%_test.o %nccl_check-main.o: override CXXFLAGS += -O0

# These take configure's default flags, whose full debug information adds a quarter.
ifneq ($(filter release,$(notdir $(CURDIR))),)
%.o: override CXXFLAGS += -g1
endif

# The bodies of black-box tests hold none of the plugin's code, and UBSan adds half to their build.
ifeq ($(notdir $(CURDIR)),asan)
tests/plugin/%_test.o tests/gpu/%_test.o: override CXXFLAGS += -fno-sanitize=undefined
endif
