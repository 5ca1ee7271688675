// The words for collectives, communicators and single findings.
#pragma once

#include <string>

#include "diagnosis/finding.h"

namespace weft::diagnosis {

// "AllReduce 1,042 of communicator 0x3f", for the collective that the witness has entered.
std::string name_collective(const Finding& finding);
std::string describe(const Collective& collective);  // "AllReduce of 1,024 ncclFloat32"
std::string describe(const Finding& finding);

}  // namespace weft::diagnosis
