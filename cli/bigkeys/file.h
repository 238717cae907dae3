/* Snapshot files: records (policy/bigkeys/archive.h) in gzip. A function that returns false has
 * said why on standard error. */
#pragma once

#include "policy/bigkeys/archive.h"

#include <sys/types.h>

/* Zero it, but for the first three. Nothing is created before the first page. */
struct kw_writer {
    const char *path;
    bool overwrites;
    bool durable; /* after each page the file is whole, on disk and under its name */

    struct kw_archive archive;
    struct kw_buf draft; /* its name until it is whole */
    int fd;
    bool open, named;
    off_t size; /* without the last record */
};

/* Whether the path is free, as far as can be told beforehand. */
KW_MUST_CHECK bool kw_writer_may_start(const struct kw_writer *writer);
KW_MUST_CHECK bool kw_writer_add(struct kw_writer *writer, struct kw_str records);

/* Ends the file with what writer->archive says, and puts it on disk under its name. */
KW_MUST_CHECK bool kw_writer_commit(struct kw_writer *writer);

/* Removes a file that was never committed. */
void kw_writer_close(struct kw_writer *writer);

/* Zero it, but for the path. */
struct kw_reader {
    const char *path;
    struct gzFile_s *file;
    struct kw_archive archive;
    struct kw_buf bytes;
    size_t given;
    uint64_t elements;
    uint64_t weight;          /* by kw_record_weight */
    uint64_t groups, pending; /* of a stream */
};

/* The next whole records, which are checked and stay valid until the next call. Empty at the end of
 * a sound file. */
KW_MUST_CHECK bool kw_reader_next(struct kw_reader *reader, struct kw_str *records);

void kw_reader_close(struct kw_reader *reader);

#define KW_SCOPED_WRITER(name) __attribute__((cleanup(kw_writer_close))) struct kw_writer name
#define KW_SCOPED_READER(name) __attribute__((cleanup(kw_reader_close))) struct kw_reader name
