; What vector code calls. A private array holds word 0 of each of the $N lanes, then word 1, ...

declare noalias ptr @malloc(i64)
declare void @free(ptr)

define internal i1 @lanes.any(<$N x i1> %mask) alwaysinline {
  %bits = bitcast <$N x i1> %mask to i$N
  %any = icmp ne i$N %bits, 0
  ret i1 %any
}

define internal i64 @lanes.first(<$N x i1> %mask) alwaysinline {
  %bits = bitcast <$N x i1> %mask to i$N
  %word = zext i$N %bits to i64
  %first = call i64 @llvm.cttz(i64 %word, i1 false)
  %lane = urem i64 %first, $N
  ret i64 %lane
}

; The lanes' arrays share one allocation, which starts with the mask of those not yet freed.
define internal ptr @lanes.malloc(i64 %size, <$N x i1> %mask) alwaysinline {
  %padded = call i64 @llvm.uadd.sat(i64 %size, i64 8)
  %bounded = call i64 @llvm.umin(i64 %padded, i64 281474976710656)
  %total = mul i64 %bounded, $N
  %start = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %start, null
  br i1 %failed, label %none, label %fill
none:
  ret ptr null
fill:
  %bits = bitcast <$N x i1> %mask to i$N
  store i$N %bits, ptr %start
  %arrays = getelementptr [$N x i64], ptr %start, i64 1
  ret ptr %arrays
}

define internal void @lanes.free(<$N x ptr> %arrays, <$N x i1> %mask) {
entry:
  br label %next
next:
  %left = phi <$N x i1> [ %mask, %entry ], [ %others, %done ]
  %lane = call i64 @lanes.first(<$N x i1> %left)
  %array = extractelement <$N x ptr> %arrays, i64 %lane
  %one = insertelement <$N x ptr> poison, ptr %array, i64 0
  %spread = shufflevector <$N x ptr> %one, <$N x ptr> poison, <$N x i32> zeroinitializer
  %same = icmp eq <$N x ptr> %arrays, %spread
  %freed = select <$N x i1> %left, <$N x i1> %same, <$N x i1> zeroinitializer
  %others = xor <$N x i1> %left, %freed
  %absent = icmp eq ptr %array, null
  br i1 %absent, label %done, label %count
count:
  %start = getelementptr [$N x i64], ptr %array, i64 -1
  %before = load i$N, ptr %start
  %bits = bitcast <$N x i1> %freed to i$N
  %after = xor i$N %before, %bits
  store i$N %after, ptr %start
  %last = icmp eq i$N %after, 0
  br i1 %last, label %release, label %done
release:
  call void @free(ptr %start)
  br label %done
done:
  %again = call i1 @lanes.any(<$N x i1> %others)
  br i1 %again, label %next, label %end
end:
  ret void
}

define internal void @lanes.fill(ptr %goal, i8 %byte, i64 %size, <$N x i1> %mask) alwaysinline {
entry:
  %one = zext i8 %byte to i64
  %word = mul i64 %one, 72340172838076673
  %first = insertelement <$N x i64> poison, i64 %word, i64 0
  %words = shufflevector <$N x i64> %first, <$N x i64> poison, <$N x i32> zeroinitializer
  %count = lshr i64 %size, 3
  br label %test
test:
  %i = phi i64 [ 0, %entry ], [ %following, %body ]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %body, label %end
body:
  %place = getelementptr <$N x i64>, ptr %goal, i64 %i
  %old = load <$N x i64>, ptr %place, align 8
  %new = select <$N x i1> %mask, <$N x i64> %words, <$N x i64> %old
  store <$N x i64> %new, ptr %place, align 8
  %following = add i64 %i, 1
  br label %test
end:
  ret void
}

; From a private array, which may overlap the goal, or from a shared one.
define internal void @lanes.copy(ptr %goal, ptr %source, i64 %size, i1 %private, <$N x i1> %mask) alwaysinline {
entry:
  %count = lshr i64 %size, 3
  %above = icmp ugt ptr %goal, %source
  %backwards = and i1 %private, %above
  %last = sub i64 %count, 1
  br label %test
test:
  %step = phi i64 [ 0, %entry ], [ %following, %write ]
  %from_end = sub i64 %last, %step
  %i = select i1 %backwards, i64 %from_end, i64 %step
  %more = icmp ult i64 %step, %count
  br i1 %more, label %read, label %end
read:
  br i1 %private, label %own, label %shared
own:
  %own_place = getelementptr <$N x i64>, ptr %source, i64 %i
  %own_words = load <$N x i64>, ptr %own_place, align 8
  br label %write
shared:
  %shared_place = getelementptr i64, ptr %source, i64 %i
  %word = load i64, ptr %shared_place
  %first = insertelement <$N x i64> poison, i64 %word, i64 0
  %shared_words = shufflevector <$N x i64> %first, <$N x i64> poison, <$N x i32> zeroinitializer
  br label %write
write:
  %words = phi <$N x i64> [ %own_words, %own ], [ %shared_words, %shared ]
  %place = getelementptr <$N x i64>, ptr %goal, i64 %i
  %old = load <$N x i64>, ptr %place, align 8
  %new = select <$N x i1> %mask, <$N x i64> %words, <$N x i64> %old
  store <$N x i64> %new, ptr %place, align 8
  %following = add i64 %step, 1
  br label %test
end:
  ret void
}

; The same two, where the lanes' places or sizes differ.
define internal void @lanes.fill_each(<$N x ptr> %goals, <$N x i8> %bytes, <$N x i64> %sizes, <$N x i1> %mask) {
entry:
  br label %next
next:
  %left = phi <$N x i1> [ %mask, %entry ], [ %others, %next ]
  %lane = call i64 @lanes.first(<$N x i1> %left)
  %alone = insertelement <$N x i1> zeroinitializer, i1 true, i64 %lane
  %goal = extractelement <$N x ptr> %goals, i64 %lane
  %byte = extractelement <$N x i8> %bytes, i64 %lane
  %size = extractelement <$N x i64> %sizes, i64 %lane
  call void @lanes.fill(ptr %goal, i8 %byte, i64 %size, <$N x i1> %alone)
  %others = xor <$N x i1> %left, %alone
  %again = call i1 @lanes.any(<$N x i1> %others)
  br i1 %again, label %next, label %end
end:
  ret void
}

define internal void @lanes.copy_each(<$N x ptr> %goals, <$N x ptr> %sources, <$N x i64> %sizes, i1 %private, <$N x i1> %mask) {
entry:
  br label %next
next:
  %left = phi <$N x i1> [ %mask, %entry ], [ %others, %next ]
  %lane = call i64 @lanes.first(<$N x i1> %left)
  %alone = insertelement <$N x i1> zeroinitializer, i1 true, i64 %lane
  %goal = extractelement <$N x ptr> %goals, i64 %lane
  %source = extractelement <$N x ptr> %sources, i64 %lane
  %size = extractelement <$N x i64> %sizes, i64 %lane
  call void @lanes.copy(ptr %goal, ptr %source, i64 %size, i1 %private, <$N x i1> %alone)
  %others = xor <$N x i1> %left, %alone
  %again = call i1 @lanes.any(<$N x i1> %others)
  br i1 %again, label %next, label %end
end:
  ret void
}
