// The least of CUDA's driver with which a plugin takes the rig's host memory for a GPU's. The GPU
// needs no flush, like Hopper and later ones. The stand-in of tests/gpu would not do here, because
// it checks every transfer, and its instructions would be charged for.

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned) { return 0; }

int cuDriverGetVersion(int* version) {
  *version = 12080;
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int kWritesOrdering = 118, kOrderedForOwner = 100;
  *value = attribute == kWritesOrdering ? kOrderedForOwner : 0;
  return 0;
}

int cuPointerGetAttributes(unsigned count, const int* attributes, int** values,
                           unsigned long long) {
  constexpr int kMemoryType = 2, kOnDevice = 2;
  for (unsigned i = 0; i < count; ++i) *values[i] = attributes[i] == kMemoryType ? kOnDevice : 0;
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
