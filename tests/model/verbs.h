// Puts the model's NICs in place of those of the emulated EFA device. The emulator in tests/efa
// still lists the devices, and answers the calls that set them up.
#pragma once

namespace model {

// Makes the emulator start its thread, which has nothing to do here. Call this before
// threads::take_charge, because the emulator waits for that thread in real time.
void start_emulator();

}  // namespace model
