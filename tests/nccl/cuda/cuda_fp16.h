// nccl.h includes this, and uses nothing from it.
#pragma once
