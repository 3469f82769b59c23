//! Pointers and mappings.

use super::run;

#[test]
fn a_pointer_whose_extent_leaves_memory_is_a_fault() {
    let start = "
        (call $is (call $write #1 #65535 #2) #-14)
        (call $is (call $write #1 #16 #-1) #-14)
        (call $is (call $fstat #1 #65400) #-14)
        (call $is (call $poll #65528 #2 #0) #-14)
        (call $is (call $select #65 #65528 #0 #0 #0) #-14)
        (i64.store #16 (i64.const 0x20000ffff))
        (call $is (call $writev #1 #16 #1) #-14)
        (i32.store8 #65535 #47)
        (call $is (call $chdir #65535) #-14)
        (i32.store #32 #17)
        (call $is (call $getsockname (call $socket #1 #1 #0) #65520 #32) #-14)";
    let calls = "write/3 fstat/2 poll/3 select/5 writev/3 chdir/1 socket/3 getsockname/3";
    run(calls, "", start).prints("");
}

#[test]
fn mappings_stay_inside_linear_memory() {
    let start = "
        (call $is (call $mmap #65536 #4096 #3 #0x32 #-1 #0) #-12)
        (call $is (call $mmap #0 #0x1000000 #3 #0x22 #-1 #0) #-12)
        (call $is (call $mmap #0 #4096 #3 #0x40022 #-1 #0) #-22)
        (call $is (call $mprotect #61440 #8192 #3) #-12)
        (call $is (call $munmap #65536 #4096) #-22)
        (call $is (call $mremap #65536 #4096 #8192 #1 #0) #-14)
        (call $is (call $madvise #4096 #4096 #10) #-22)";
    run("mmap/6 mprotect/3 munmap/2 mremap/5 madvise/3", "", start).prints("");
}

#[test]
fn unmapped_pages_are_used_again_and_come_back_blank() {
    let start = "
        (local.set $x (call $mmap #0 #0x200000 #3 #0x22 #-1 #0))
        (i32.store (local.get $x) #7)
        (call $is (call $munmap (i32.add (local.get $x) #4096) #4096) #0)
        (call $is (call $munmap (local.get $x) #0x200000) #0)
        (call $is (call $mmap #0 #0x200000 #3 #0x22 #-1 #0) (local.get $x))
        (call $is (i32.load (local.get $x)) #0)";
    run("mmap/6 munmap/2", "", start).prints("");
}

#[test]
fn a_mapping_keeps_its_contents_as_it_grows() {
    let start = "
        (local.set $x (call $mmap #0 #4096 #3 #0x22 #-1 #0))
        (i32.store (local.get $x) #7)
        (call $is (i32.load (call $mremap (local.get $x) #4096 #0x20000 #1 #0)) #7)";
    run("mmap/6 mremap/5", "", start).prints("");
}

#[test]
fn a_shared_mapping_shows_a_childs_writes_and_reaches_the_file() {
    let start = "
        (local.set $y (call $open #16 #0x42 #0x180))
        (drop (call $ftruncate (local.get $y) #4))
        (local.set $x (call $mmap #0 #4 #3 #1 (local.get $y) #0))
        (if (i32.eqz (call $fork)) (then (i32.store (local.get $x) #7) return))
        (drop (call $wait4 #-1 #0 #0 #0))
        (call $is (i32.load (local.get $x)) #7)
        (drop (call $read (local.get $y) #64 #4))
        (call $is (i32.load #64) #7)";
    let calls = "open/3 ftruncate/2 mmap/6 fork/0 wait4/4 read/3";
    run(calls, r#"(data #16 "/tmp/shared")"#, start).prints("");
}

#[test]
fn a_write_to_a_protected_page_traps() {
    run("mprotect/3", "", "(drop (call $mprotect #4096 #4096 #1)) (i32.store #4096 #1)").exits(134);
}
