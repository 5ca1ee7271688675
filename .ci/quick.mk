# .ci/run adds these rules to every Makefile, to shorten builds whose speed CI does not depend on.

# Only a long run of the simulator, by hand, gains from optimising its tests' bodies.
tests/sim/%_test.o %nccl_check-main.o: override CXXFLAGS += -O0

# Builds named release take configure's default flags, whose full debug information would add a
# quarter to their time.
ifneq ($(filter release,$(notdir $(CURDIR))),)
%.o: override CXXFLAGS += -g1
endif

# The bodies of black-box tests hold none of the plugin's code, and UBSan adds half to their build.
ifeq ($(notdir $(CURDIR)),asan)
units/tests/plugin_test.o tests/gpu/%_test.o: override CXXFLAGS += -fno-sanitize=undefined
endif
