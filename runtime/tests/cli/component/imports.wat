;; The parts of WASI 0.2 that the tests use.

(import "wasi:io/error@0.2.0" (instance $errors (export "error" (type (sub resource)))))
(alias export $errors "error" (type $error))

(import "wasi:io/poll@0.2.0" (instance $poll
  (export "pollable" (type $it (sub resource)))
  (export "[method]pollable.block" (func (param "self" (borrow $it))))))
(alias export $poll "pollable" (type $pollable))

(import "wasi:io/streams@0.2.0" (instance $streams
  (export "input-stream" (type $input (sub resource)))
  (export "output-stream" (type $output (sub resource)))
  (type $failure' (variant (case "last-operation-failed" (own $error)) (case "closed")))
  (export "stream-error" (type $failure (eq $failure')))
  (export "[method]input-stream.blocking-read" (func
    (param "self" (borrow $input)) (param "len" u64) (result (result (list u8) (error $failure)))))
  (export "[method]input-stream.subscribe" (func
    (param "self" (borrow $input)) (result (own $pollable))))
  (export "[method]output-stream.blocking-splice" (func
    (param "self" (borrow $output)) (param "src" (borrow $input)) (param "len" u64)
    (result (result u64 (error $failure)))))
  (export "[method]output-stream.blocking-write-and-flush" (func
    (param "self" (borrow $output)) (param "contents" (list u8))
    (result (result (error $failure)))))))
(alias export $streams "input-stream" (type $input))
(alias export $streams "output-stream" (type $output))

(import "wasi:clocks/monotonic-clock@0.2.0" (instance $clock
  (export "subscribe-duration" (func (param "when" u64) (result (own $pollable))))))

(import "wasi:cli/environment@0.2.0" (instance $environment
  (export "get-arguments" (func (result (list string))))
  (export "get-environment" (func (result (list (tuple string string)))))))
(import "wasi:cli/exit@0.2.12" (instance $exit
  (export "exit-with-code" (func (param "status-code" u8)))))
(import "wasi:cli/stdin@0.2.0" (instance $stdin (export "get-stdin" (func (result (own $input))))))
(import "wasi:cli/stdout@0.2.0" (instance $stdout
  (export "get-stdout" (func (result (own $output))))))

(import "wasi:filesystem/types@0.2.0" (instance $files
  (export "descriptor" (type $it (sub resource)))
  (type $code' (enum "access" "would-block" "already" "bad-descriptor" "busy" "deadlock" "quota"
    "exist" "file-too-large" "illegal-byte-sequence" "in-progress" "interrupted" "invalid" "io"
    "is-directory" "loop" "too-many-links" "message-size" "name-too-long" "no-device" "no-entry"
    "no-lock" "insufficient-memory" "insufficient-space" "not-directory" "not-empty"
    "not-recoverable" "unsupported" "no-tty" "no-such-device" "overflow" "not-permitted" "pipe"
    "read-only" "invalid-seek" "text-file-busy" "cross-device"))
  (export "error-code" (type $code (eq $code')))
  (type $path' (flags "symlink-follow"))
  (export "path-flags" (type $path (eq $path')))
  (type $open' (flags "create" "directory" "exclusive" "truncate"))
  (export "open-flags" (type $open (eq $open')))
  (type $mode' (flags "read" "write" "file-integrity-sync" "data-integrity-sync"
    "requested-write-sync" "mutate-directory"))
  (export "descriptor-flags" (type $mode (eq $mode')))
  (export "[method]descriptor.open-at" (func
    (param "self" (borrow $it)) (param "path-flags" $path) (param "path" string)
    (param "open-flags" $open) (param "flags" $mode) (result (result (own $it) (error $code)))))
  (export "[method]descriptor.unlink-file-at" (func
    (param "self" (borrow $it)) (param "path" string) (result (result (error $code)))))
  (export "[method]descriptor.read-via-stream" (func
    (param "self" (borrow $it)) (param "offset" u64) (result (result (own $input) (error $code)))))
  (export "[method]descriptor.append-via-stream" (func
    (param "self" (borrow $it)) (result (result (own $output) (error $code)))))))
(alias export $files "descriptor" (type $descriptor))
(import "wasi:filesystem/preopens@0.2.0" (instance $preopens
  (export "get-directories" (func (result (list (tuple (own $descriptor) string)))))))

(import "wasi:sockets/network@0.2.0" (instance $networks
  (export "network" (type (sub resource)))
  (type $code (enum "unknown" "access-denied" "not-supported" "invalid-argument" "out-of-memory"
    "timeout" "concurrency-conflict" "not-in-progress" "would-block" "invalid-state"
    "new-socket-limit" "address-not-bindable" "address-in-use" "remote-unreachable"
    "connection-refused" "connection-reset" "connection-aborted" "datagram-too-large"
    "name-unresolvable" "temporary-resolver-failure" "permanent-resolver-failure"))
  (export "error-code" (type (eq $code)))
  (type $family (enum "ipv4" "ipv6"))
  (export "ip-address-family" (type (eq $family)))
  (type $v4 (tuple u8 u8 u8 u8))
  (type $v6 (tuple u16 u16 u16 u16 u16 u16 u16 u16))
  (type $ip (variant (case "ipv4" $v4) (case "ipv6" $v6)))
  (export "ip-address" (type (eq $ip)))
  (type $peer4' (record (field "port" u16) (field "address" $v4)))
  (export "ipv4-socket-address" (type $peer4 (eq $peer4')))
  (type $peer6' (record
    (field "port" u16) (field "flow-info" u32) (field "address" $v6) (field "scope-id" u32)))
  (export "ipv6-socket-address" (type $peer6 (eq $peer6')))
  (type $peer (variant (case "ipv4" $peer4) (case "ipv6" $peer6)))
  (export "ip-socket-address" (type (eq $peer)))))
(alias export $networks "network" (type $network))
(alias export $networks "error-code" (type $network-error))
(alias export $networks "ip-address-family" (type $family))
(alias export $networks "ip-address" (type $ip))
(alias export $networks "ip-socket-address" (type $peer))
(import "wasi:sockets/instance-network@0.2.0" (instance $own-network
  (export "instance-network" (func (result (own $network))))))
(import "wasi:sockets/tcp@0.2.0" (instance $tcp
  (export "tcp-socket" (type $it (sub resource)))
  (export "[method]tcp-socket.start-connect" (func
    (param "self" (borrow $it)) (param "network" (borrow $network)) (param "remote-address" $peer)
    (result (result (error $network-error)))))
  (export "[method]tcp-socket.start-bind" (func
    (param "self" (borrow $it)) (param "network" (borrow $network)) (param "local-address" $peer)
    (result (result (error $network-error)))))
  (type $step (func (param "self" (borrow $it)) (result (result (error $network-error)))))
  (export "[method]tcp-socket.finish-bind" (func (type $step)))
  (export "[method]tcp-socket.start-listen" (func (type $step)))
  (export "[method]tcp-socket.finish-listen" (func (type $step)))
  (export "[method]tcp-socket.subscribe" (func (param "self" (borrow $it)) (result (own $pollable))))
  (export "[method]tcp-socket.finish-connect" (func (param "self" (borrow $it))
    (result (result (tuple (own $input) (own $output)) (error $network-error)))))))
(alias export $tcp "tcp-socket" (type $socket))
(import "wasi:sockets/tcp-create-socket@0.2.0" (instance $new-tcp
  (export "create-tcp-socket" (func
    (param "address-family" $family) (result (result (own $socket) (error $network-error)))))))
(import "wasi:sockets/ip-name-lookup@0.2.0" (instance $names
  (export "resolve-address-stream" (type $it (sub resource)))
  (export "resolve-addresses" (func (param "network" (borrow $network)) (param "name" string)
    (result (result (own $it) (error $network-error)))))
  (export "[method]resolve-address-stream.subscribe" (func
    (param "self" (borrow $it)) (result (own $pollable))))
  (export "[method]resolve-address-stream.resolve-next-address" (func
    (param "self" (borrow $it)) (result (result (option $ip) (error $network-error)))))))

(import "wasi:http/types@0.2.0" (instance $http
  (type $dns' (record (field "rcode" (option string)) (field "info-code" (option u16))))
  (export "DNS-error-payload" (type $dns (eq $dns')))
  (type $alert' (record (field "alert-id" (option u8)) (field "alert-message" (option string))))
  (export "TLS-alert-received-payload" (type $alert (eq $alert')))
  (type $size' (record (field "field-name" (option string)) (field "field-size" (option u32))))
  (export "field-size-payload" (type $size (eq $size')))
  (type $error-code' (variant
    (case "DNS-timeout") (case "DNS-error" $dns)
    (case "destination-not-found") (case "destination-unavailable")
    (case "destination-IP-prohibited") (case "destination-IP-unroutable")
    (case "connection-refused") (case "connection-terminated") (case "connection-timeout")
    (case "connection-read-timeout") (case "connection-write-timeout")
    (case "connection-limit-reached")
    (case "TLS-protocol-error") (case "TLS-certificate-error") (case "TLS-alert-received" $alert)
    (case "HTTP-request-denied") (case "HTTP-request-length-required")
    (case "HTTP-request-body-size" (option u64)) (case "HTTP-request-method-invalid")
    (case "HTTP-request-URI-invalid") (case "HTTP-request-URI-too-long")
    (case "HTTP-request-header-section-size" (option u32))
    (case "HTTP-request-header-size" (option $size))
    (case "HTTP-request-trailer-section-size" (option u32))
    (case "HTTP-request-trailer-size" $size)
    (case "HTTP-response-incomplete")
    (case "HTTP-response-header-section-size" (option u32))
    (case "HTTP-response-header-size" $size)
    (case "HTTP-response-body-size" (option u64))
    (case "HTTP-response-trailer-section-size" (option u32))
    (case "HTTP-response-trailer-size" $size)
    (case "HTTP-response-transfer-coding" (option string))
    (case "HTTP-response-content-coding" (option string))
    (case "HTTP-response-timeout") (case "HTTP-upgrade-failed") (case "HTTP-protocol-error")
    (case "loop-detected") (case "configuration-error") (case "internal-error" (option string))))
  (export "error-code" (type $error-code (eq $error-code')))
  (type $scheme' (variant (case "HTTP") (case "HTTPS") (case "other" string)))
  (export "scheme" (type $scheme (eq $scheme')))
  (export "fields" (type $fields (sub resource)))
  (export "incoming-request" (type $request (sub resource)))
  (export "incoming-body" (type $upload (sub resource)))
  (export "outgoing-response" (type $response (sub resource)))
  (export "outgoing-body" (type $body (sub resource)))
  (export "response-outparam" (type $outparam (sub resource)))
  (export "outgoing-request" (type $query (sub resource)))
  (export "request-options" (type (sub resource)))
  (export "future-incoming-response" (type $future (sub resource)))
  (export "incoming-response" (type $answer (sub resource)))
  (export "[constructor]fields" (func (result (own $fields))))
  (type $header' (variant (case "invalid-syntax") (case "forbidden") (case "immutable")))
  (export "header-error" (type $header (eq $header')))
  (export "[method]fields.append" (func
    (param "self" (borrow $fields)) (param "name" string) (param "value" (list u8))
    (result (result (error $header)))))
  (export "[method]incoming-request.path-with-query" (func
    (param "self" (borrow $request)) (result (option string))))
  (export "[method]incoming-request.consume" (func
    (param "self" (borrow $request)) (result (result (own $upload)))))
  (export "[method]incoming-body.stream" (func
    (param "self" (borrow $upload)) (result (result (own $input)))))
  (export "[constructor]outgoing-response" (func
    (param "headers" (own $fields)) (result (own $response))))
  (export "[method]outgoing-response.set-status-code" (func
    (param "self" (borrow $response)) (param "status-code" u16) (result (result))))
  (export "[method]outgoing-response.body" (func
    (param "self" (borrow $response)) (result (result (own $body)))))
  (export "[method]outgoing-body.write" (func
    (param "self" (borrow $body)) (result (result (own $output)))))
  (export "[static]outgoing-body.finish" (func
    (param "this" (own $body)) (param "trailers" (option (own $fields)))
    (result (result (error $error-code)))))
  (export "[static]response-outparam.set" (func
    (param "param" (own $outparam)) (param "response" (result (own $response) (error $error-code)))))
  (export "[constructor]outgoing-request" (func
    (param "headers" (own $fields)) (result (own $query))))
  (export "[method]outgoing-request.set-scheme" (func
    (param "self" (borrow $query)) (param "scheme" (option $scheme)) (result (result))))
  (export "[method]outgoing-request.set-authority" (func
    (param "self" (borrow $query)) (param "authority" (option string)) (result (result))))
  (export "[method]outgoing-request.set-path-with-query" (func
    (param "self" (borrow $query)) (param "path-with-query" (option string)) (result (result))))
  (export "[method]future-incoming-response.subscribe" (func
    (param "self" (borrow $future)) (result (own $pollable))))
  (export "[method]future-incoming-response.get" (func (param "self" (borrow $future))
    (result (option (result (result (own $answer) (error $error-code)))))))
  (export "[method]incoming-response.consume" (func
    (param "self" (borrow $answer)) (result (result (own $upload)))))))
(alias export $http "error-code" (type $http-error))
(alias export $http "incoming-request" (type $request))
(alias export $http "outgoing-body" (type $body))
(alias export $http "response-outparam" (type $outparam))
(alias export $http "outgoing-request" (type $query))
(alias export $http "request-options" (type $options))
(alias export $http "future-incoming-response" (type $future))
(import "wasi:http/outgoing-handler@0.2.0" (instance $client
  (export "handle" (func (param "request" (own $query)) (param "options" (option (own $options)))
    (result (result (own $future) (error $http-error)))))))
