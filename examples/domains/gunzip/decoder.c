// The domain: zlib behind one entry point. With FAULTY it has two common mistakes.
#include <clathra.h>
#include <limits.h>
#include <stdlib.h>
#include <zlib.h>

static int inflate_all(z_stream *stream, unsigned char **output, size_t room) {
#ifdef FAULTY
    // It believes the size that the file states, and waits for input that will never come.
    uint32_t stated;
    memcpy(&stated, stream->next_in + stream->avail_in - sizeof stated, sizeof stated);
    stream->next_out = *output = malloc(stated < room ? stated : room);
    stream->avail_out = INT_MAX;
    int status;
    do
        status = inflate(stream, Z_NO_FLUSH);
    while (status == Z_OK || status == Z_BUF_ERROR);
    return status;
#else
    stream->next_out = *output = malloc(room);
    stream->avail_out = room;
    return inflate(stream, Z_FINISH);
#endif
}

// Returns how many bytes it has written to `to`, or -1.
CLATHRA_EXPORT("gunzip") int gunzip(clathra_buffer from, clathra_buffer to) {
    int64_t size = clathra_buffer_size(from), room = clathra_buffer_size(to);
    if (size < 0 || room < 0)
        return -1;
    unsigned char *input = malloc(size), *output = NULL;
    z_stream stream = {.next_in = input, .avail_in = size};
    int is_whole = input && clathra_buffer_read(from, 0, input, size) == 0 &&
                   inflateInit2(&stream, MAX_WBITS + 16) == Z_OK &&
                   inflate_all(&stream, &output, room) == Z_STREAM_END &&
                   clathra_buffer_write(to, 0, output, stream.total_out) == 0;
    inflateEnd(&stream);
    free(input);
    free(output);
    return is_whole ? (int)stream.total_out : -1;
}
