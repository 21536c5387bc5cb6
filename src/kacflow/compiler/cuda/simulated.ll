; The primitives in the simulator, where a thread is a coroutine. `nvptx.ll` has their twins.

; The fields of `simulator.Machine`, and room for what they point to.
@machine = global [8 x i64] zeroinitializer
@shared = global [$SHARED x double] zeroinitializer, align 16
@exchange = global [2 x [$THREADS x double]] zeroinitializer

; `simulator.py` replaces these, once they are inside the kernels.
declare i1 @suspend.barrier() noduplicate
declare i1 @suspend.shuffle() noduplicate
declare void @leave() noreturn

define i64 @device.thread_index() {
  %value = load i64, ptr @machine
  ret i64 %value
}

define i64 @device.block_index() {
  %value = load i64, ptr getelementptr (i64, ptr @machine, i64 1)
  ret i64 %value
}

define i64 @device.block_count() {
  %value = load i64, ptr getelementptr (i64, ptr @machine, i64 2)
  ret i64 %value
}

define i64 @device.member_index() {
  %value = load i64, ptr getelementptr (i64, ptr @machine, i64 3)
  ret i64 %value
}

define ptr @device.shared_floats() {
  ret ptr @shared
}

define ptr @device.shared_words() {
  ret ptr @shared
}

define i64 @device.add_atomically(ptr %word, i64 %amount) {
  %before = atomicrmw add ptr %word, i64 %amount monotonic
  ret i64 %before
}

define void @device.barrier() {
  %resumed = call i1 @suspend.barrier()
  br i1 %resumed, label %on, label %out
out:
  call void @leave()
  unreachable
on:
  ret void
}

; A thread may reach its next shuffle before its neighbours have read this one, so turns alternate.
define double @device.shuffle(double %value, i64 %source) {
  %thread = load i64, ptr @machine
  %turn = load i64, ptr getelementptr (i64, ptr @machine, i64 4)
  %own = getelementptr [2 x [$THREADS x double]], ptr @exchange, i64 0, i64 %turn, i64 %thread
  store double %value, ptr %own
  %warp = and i64 %thread, -32
  %lane = and i64 %source, 31
  %other = or i64 %warp, %lane
  %theirs = getelementptr [2 x [$THREADS x double]], ptr @exchange, i64 0, i64 %turn, i64 %other
  %resumed = call i1 @suspend.shuffle()
  br i1 %resumed, label %on, label %out
out:
  call void @leave()
  unreachable
on:
  %result = load double, ptr %theirs
  ret double %result
}

define void @device.fetch_ahead(ptr %place) {
  ret void
}
