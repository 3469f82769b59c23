;; What a test's code may call. An import leaves its result at address 0.

;; The value at `$at` of a result. An error is the end: its status is 100 and the error's number.
(func $ok (param $at i32) (result i32)
  (if (i32.load8_u #0) (then (call $exit (i32.add #100 (i32.load8_u (local.get $at))))))
  (i32.load (local.get $at)))

(func $put (param $to i32) (param $text i32) (param $length i32)
  (call $write (local.get $to) (local.get $text) (local.get $length) #0))

(func $copy (param $from i32) (param $to i32)
  (loop $more
    (call $read (local.get $from) (i64.const 4096) #0)
    (if (i32.load8_u #0) (then return))
    (call $put (local.get $to) (i32.load #4) (i32.load #8))
    (br $more)))

;; Prints a line for each string of the list at 0, where each is `$skip` bytes after the last.
(func $print-list (param $skip i32) (local $at i32) (local $end i32)
  (local.set $at (i32.load #0))
  (local.set $end
    (i32.add (local.get $at) (i32.mul (i32.load #4) (i32.add (local.get $skip) #8))))
  (loop $more
    (local.set $at (i32.add (local.get $at) (local.get $skip)))
    (call $put (call $stdout) (i32.load (local.get $at)) (i32.load offset=4 (local.get $at)))
    (call $put (call $stdout) '\n')
    (local.set $at (i32.add (local.get $at) #8))
    (br_if $more (i32.lt_u (local.get $at) (local.get $end)))))

;; Opens a path in the first preopen.
(func $open (param $path i32) (param $length i32) (param $how i32) (param $mode i32) (result i32)
  (call $directories #0)
  (call $open-at (i32.load (i32.load #0)) #1
    (local.get $path) (local.get $length) (local.get $how) (local.get $mode) #0)
  (call $ok #4))

(func $reader (param $path i32) (param $length i32) (result i32)
  (call $read-stream (call $open (local.get $path) (local.get $length) #0 #1) (i64.const 0) #0)
  (call $ok #4))

(func $writer (param $path i32) (param $length i32) (result i32)
  (call $append-stream (call $open (local.get $path) (local.get $length) #1 #2) #0)
  (call $ok #4))

;; The input from a port of 127.0.0.1.
(func $connect (param $port i32) (result i32) (local $socket i32)
  (call $new-socket #0 #0)
  (local.set $socket (call $ok #4))
  (call $start-connect (local.get $socket) (call $network)
    #0 (local.get $port) #127 #0 #0 #1 #0 #0 #0 #0 #0 #0 #0)
  (drop (call $ok #1))
  (call $block (call $socket-ready (local.get $socket)))
  (call $finish-connect (local.get $socket) #0)
  (call $ok #4))

;; Listens on a port of 127.0.0.1.
(func $listen (param $port i32) (local $socket i32)
  (call $new-socket #0 #0)
  (local.set $socket (call $ok #4))
  (call $start-bind (local.get $socket) (call $network)
    #0 (local.get $port) #127 #0 #0 #1 #0 #0 #0 #0 #0 #0 #0)
  (drop (call $ok #1))
  (call $finish-bind (local.get $socket) #0)
  (drop (call $ok #1))
  (call $start-listen (local.get $socket) #0)
  (drop (call $ok #1))
  (call $finish-listen (local.get $socket) #0)
  (drop (call $ok #1)))
;; Ends with an error unless a name has an address.
(func $look-up (param $name i32) (param $length i32) (local $addresses i32)
  (call $resolve (call $network) (local.get $name) (local.get $length) #0)
  (local.set $addresses (call $ok #4))
  (call $block (call $addresses-ready (local.get $addresses)))
  (call $next-address (local.get $addresses) #0)
  (drop (call $ok #2)))

;; The body at http://HOST/.
(func $fetch (param $host i32) (param $length i32) (result i32) (local $it i32)
  (local.set $it (call $new-request (call $fields)))
  (drop (call $set-scheme (local.get $it) #1 #0 #0 #0))
  (drop (call $set-authority (local.get $it) #1 (local.get $host) (local.get $length)))
  (drop (call $set-path (local.get $it) #1 '/'))
  (call $send (local.get $it) #0 #0 #0)
  (local.set $it (call $ok #8))
  (call $block (call $answer-ready (local.get $it)))
  (call $answer (local.get $it) #0)
  (i32.store #0 (i32.load #16))
  (call $consume-answer (call $ok #24) #0)
  (call $body-input (call $ok #4) #0)
  (call $ok #4))

(global $request (mut i32) #0)
(global $outparam (mut i32) #0)
(global $status (mut i32) #200)
(global $body (mut i32) #0)
(global $output (mut i32) #0)

(func $upload (result i32)
  (call $consume-request (global.get $request) #0)
  (call $body-input (call $ok #4) #0)
  (call $ok #4))

(func $is-root (result i32)
  (call $path (global.get $request) #0)
  (i32.eq (i32.load #8) #1))

;; Sets a response, and gives the stream of its body.
(func $respond (result i32) (call $respond-with (call $fields)))

;; The same, with a `content-length` in decimal.
(func $promise (param $text i32) (param $length i32) (result i32) (local $headers i32)
  (local.set $headers (call $fields))
  (call $add-header (local.get $headers) 'content-length' (local.get $text) (local.get $length) #0)
  (call $respond-with (local.get $headers)))

(func $respond-with (param $headers i32) (result i32) (local $response i32)
  (local.set $response (call $new-response (local.get $headers)))
  (drop (call $set-status (local.get $response) (global.get $status)))
  (call $response-body (local.get $response) #0)
  (global.set $body (call $ok #4))
  (call $set-response (global.get $outparam) #0 (local.get $response) #0 (i64.const 0) #0 #0 #0 #0)
  (call $body-output (global.get $body) #0)
  (global.set $output (call $ok #4))
  (global.get $output))

(func $finish
  (call $close (global.get $output))
  (call $finish-body (global.get $body) #0 #0 #0))

(func $abandon
  (call $close (global.get $output))
  (call $drop-body (global.get $body)))

;; Copies 64 bytes at a time, and keeps a pollable for each piece, as JavaScript's runtime does.
(func $copy-and-leak (param $from i32) (param $to i32)
  (loop $more
    (drop (call $input-ready (local.get $from)))
    (call $splice (local.get $to) (local.get $from) (i64.const 64) #0)
    (br_if $more (i32.eqz (i32.load8_u #0)))))
