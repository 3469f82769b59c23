;; Copies standard input to standard output, in capitals.
(module
  (import "wasi_snapshot_preview1" "fd_read"
    (func $fd_read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write"
    (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)

  ;; At 0, an I/O vector: the one byte at address 16. The count moved goes to address 8.
  (data (i32.const 0) "\10\00\00\00\01\00\00\00")

  (func $upper (param $byte i32) (result i32)
    (select
      (i32.sub (local.get $byte) (i32.const 32))
      (local.get $byte)
      (i32.lt_u (i32.sub (local.get $byte) (i32.const 0x61)) (i32.const 26))))

  (func (export "_start")
    (block $done
      (loop $next
        (br_if $done (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
        (br_if $done (i32.eqz (i32.load (i32.const 8))))
        (i32.store8 (i32.const 16) (call $upper (i32.load8_u (i32.const 16))))
        (br_if $done (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
        (br $next)))))
