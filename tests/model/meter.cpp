// SPDX-License-Identifier: GPL-2.0-or-later
// A valgrind tool whose counts of instructions the program can read as it runs, which gives the rig
// a clock that repeats exactly. The tool also logs libfabric's writes to doorbells.
//
// This file is linked with valgrind's core, so unlike the rest of Weft it is under the GNU General
// Public License, version 2 or (at your option) any later version. The licence's text is in the
// file GPL-2.0.txt beside this one. The tool comes with no warranty, and is never installed.
#include "model/meter.h"

#define VGA_amd64 1
#define VGO_linux 1
#define VGP_amd64_linux 1
#define VGPV_amd64_linux_vanilla 1
extern "C" {
#include <valgrind/pub_tool_basics.h>
// Valgrind's other headers need pub_tool_basics.h to come first.
#include <valgrind/pub_tool_aspacemgr.h>
#include <valgrind/pub_tool_libcbase.h>
#include <valgrind/pub_tool_mallocfree.h>
#include <valgrind/pub_tool_options.h>
#include <valgrind/pub_tool_threadstate.h>
#include <valgrind/pub_tool_tooliface.h>
}

// NOLINTBEGIN(performance-no-int-to-ptr): valgrind passes addresses as words.
namespace model {
namespace {

Meter meter;
const HChar *rig_path = "", *plugin_path = "";

// Valgrind runs one thread at a time. meter.counts belongs to the thread `running`, and the counts
// of the others wait in this array.
Counts* counts_by_thread;
ThreadId running;

void switch_thread(ThreadId next, ULong /*blocks_run*/) {
  counts_by_thread[running] = meter.counts;
  meter.counts = counts_by_thread[running = next];
}

void log_doorbell(UWord offset, UWord value) {
  ++meter.counts.doorbells;
  if (meter.logged++ >= Meter::kLogSize) return;
  meter.log[meter.logged - 1] = {static_cast<unsigned>(offset / sizeof(unsigned)),
                                 static_cast<unsigned>(value), meter.counts};
}

// Replaces RDRAND and RDSEED, which std::random_device uses. Bit 32 of the result means success.
ULong repeatable_random() {
  static ULong state;
  state = state * 6364136223846793005 + 1442695040888963407;
  return state >> 32 | 1ULL << 32;
}

// Returns the counter for the code at an address, or null if that code is the rig's own.
unsigned long* counter_for(Addr code) {
  const NSegment* segment = VG_(am_find_nsegment)(code);
  const HChar* file = segment ? VG_(am_get_filename)(segment) : nullptr;
  if (!file || VG_(strcmp)(file, rig_path) == 0) return nullptr;
  if (VG_(strcmp)(file, plugin_path) == 0) return &meter.counts.own;
  return VG_(strstr)(file, "/libfabric.so") ? &meter.counts.libfabric : &meter.counts.libraries;
}

IRExpr* constant(ULong value) { return IRExpr_Const(IRConst_U64(value)); }
IRExpr* address_of(const void* object) { return constant(reinterpret_cast<ULong>(object)); }

// Appends the evaluation of an expression to a block, and returns its result.
IRExpr* evaluate(IRSB* block, IRType type, IRExpr* expression) {
  const IRTemp result = newIRTemp(block->tyenv, type);
  addStmtToIRSB(block, IRStmt_WrTmp(result, expression));
  return IRExpr_RdTmp(result);
}

void append_addition(IRSB* block, unsigned long* counter, ULong amount) {
  if (amount == 0) return;
  IRExpr* before = evaluate(block, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, address_of(counter)));
  IRExpr* after = evaluate(block, Ity_I64, IRExpr_Binop(Iop_Add64, before, constant(amount)));
  addStmtToIRSB(block, IRStmt_Store(Iend_LE, address_of(counter), after));
}

// Appends a call of log_doorbell, which is made only if the store of 32 bits is to a doorbell.
void append_doorbell_check(IRSB* block, IRExpr* address, IRExpr* value) {
  IRExpr* offset =
      evaluate(block, Ity_I64, IRExpr_Binop(Iop_Sub64, address, address_of(meter.doorbells)));
  IRExpr* wide = evaluate(block, Ity_I64, IRExpr_Unop(Iop_32Uto64, value));
  IRDirty* call = unsafeIRDirty_0_N(0, "log_doorbell", reinterpret_cast<void*>(log_doorbell),
                                    mkIRExprVec_2(offset, wide));
  call->guard =
      evaluate(block, Ity_I1, IRExpr_Binop(Iop_CmpLT64U, offset, constant(sizeof meter.doorbells)));
  addStmtToIRSB(block, IRStmt_Dirty(call));
}

void replace_randomness(IRDirty& call) {
  if (VG_(strstr)(call.cee->name, "RDRAND") || VG_(strstr)(call.cee->name, "RDSEED")) {
    call.cee = mkIRCallee(0, "repeatable_random", reinterpret_cast<void*>(repeatable_random));
  }
}

IRSB* instrument(VgCallbackClosure*, IRSB* original, const VexGuestLayout*,
                 const VexGuestExtents* extents, const VexArchInfo*, IRType, IRType) {
  unsigned long* const counter = counter_for(extents->base[0]);
  if (!counter) return original;
  IRSB* block = deepCopyIRSBExceptStmts(original);
  ULong uncounted = 0;
  for (Int i = 0; i < original->stmts_used; ++i) {
    IRStmt* statement = original->stmts[i];
    if (statement->tag == Ist_IMark) {
      ++uncounted;
    } else if (statement->tag == Ist_Exit) {
      append_addition(block, counter, uncounted);
      uncounted = 0;
    } else if (statement->tag == Ist_CAS) {
      append_addition(block, &meter.counts.locked, 1);
    } else if (statement->tag == Ist_MBE) {
      append_addition(block, &meter.counts.fences, 1);
    } else if (statement->tag == Ist_Dirty) {
      replace_randomness(*statement->Ist.Dirty.details);
    } else if (statement->tag == Ist_Store && counter == &meter.counts.libfabric &&
               typeOfIRExpr(original->tyenv, statement->Ist.Store.data) == Ity_I32) {
      append_doorbell_check(block, statement->Ist.Store.addr, statement->Ist.Store.data);
    }
    addStmtToIRSB(block, statement);
  }
  append_addition(block, counter, uncounted);
  return block;
}

Bool handle_request(ThreadId, UWord* words, UWord* result) {
  if (words[0] != Meter::kAttach) return False;
  rig_path = reinterpret_cast<const HChar*>(words[1]);
  plugin_path = reinterpret_cast<const HChar*>(words[2]);
  *result = reinterpret_cast<UWord>(&meter);
  return True;
}

void after_options() {
  counts_by_thread = static_cast<Counts*>(VG_(calloc)("meter", VG_N_THREADS, sizeof(Counts)));
  // A block that followed jumps could span two libraries, and hold instructions that do not run.
  VG_(clo_vex_control).guest_chase = False;
}

void before_options() {
  VG_(details_name)("meter");
  VG_(details_description)("a clock that counts instructions");
  VG_(details_copyright_author)("Copyright the Weft project, and GNU GPL'd.");
  VG_(details_bug_reports_to)("the Weft project");
  VG_(basic_tool_funcs)(after_options, instrument, [](Int) {});
  VG_(needs_client_requests)(handle_request);
  VG_(track_start_client_code)(switch_thread);
}

}  // namespace
}  // namespace model
// NOLINTEND(performance-no-int-to-ptr)

extern "C" {
VG_DETERMINE_INTERFACE_VERSION(model::before_options)
}
