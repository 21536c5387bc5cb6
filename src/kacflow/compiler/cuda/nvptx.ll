; The primitives on a GPU. `simulated.ll` has their twins.

@shared = addrspace(3) global [$SHARED x double] undef, align 16

declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
declare void @llvm.nvvm.barrier.cta.sync.aligned.all(i32)
declare i32 @llvm.nvvm.shfl.sync.idx.i32(i32, i32, i32, i32)

define i64 @device.thread_index() {
  %narrow = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %wide = zext i32 %narrow to i64
  ret i64 %wide
}

define i64 @device.block_index() {
  %narrow = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %wide = zext i32 %narrow to i64
  ret i64 %wide
}

define i64 @device.block_count() {
  %narrow = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %wide = zext i32 %narrow to i64
  ret i64 %wide
}

define i64 @device.member_index() {
  %narrow = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
  %wide = zext i32 %narrow to i64
  ret i64 %wide
}

define ptr @device.shared_floats() {
  ret ptr addrspacecast (ptr addrspace(3) @shared to ptr)
}

define ptr @device.shared_words() {
  ret ptr addrspacecast (ptr addrspace(3) @shared to ptr)
}

define i64 @device.add_atomically(ptr %word, i64 %amount) {
  %before = atomicrmw add ptr %word, i64 %amount syncscope("device") monotonic
  ret i64 %before
}

define void @device.barrier() convergent {
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  ret void
}

; The arguments of a shuffle are the threads that take part, the value, its source and the last lane.
define double @device.shuffle(double %value, i64 %source) convergent {
  %lane = trunc i64 %source to i32
  %halves = bitcast double %value to <2 x i32>
  %low = extractelement <2 x i32> %halves, i32 0
  %high = extractelement <2 x i32> %halves, i32 1
  %new_low = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %low, i32 %lane, i32 31)
  %new_high = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %high, i32 %lane, i32 31)
  %begun = insertelement <2 x i32> poison, i32 %new_low, i32 0
  %whole = insertelement <2 x i32> %begun, i32 %new_high, i32 1
  %result = bitcast <2 x i32> %whole to double
  ret double %result
}

define void @device.fetch_ahead(ptr %place) {
  call void asm sideeffect "prefetch.L2 [$0];", "l"(ptr %place) nounwind memory(inaccessiblemem: readwrite)
  ret void
}
