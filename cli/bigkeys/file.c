#include "cli/bigkeys/file.h"

#include "cli/output.h"
#include "conf/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

enum {
    GZIP_WINDOW = 15 + 16,
    MEMORY_LEVEL = 8,
    READ_SIZE = 256 * 1024,
    LONGEST_RECORD = 1000 << 20 /* a proxy takes no longer command by default */
};

static bool cannot_write(const struct kw_writer *writer)
{
    return !kw_cli_fail("cannot write %s: %s", writer->path, strerror(errno));
}

bool kw_writer_may_start(const struct kw_writer *writer)
{
    struct stat status;
    if (stat(writer->path, &status) != 0)
        return errno == ENOENT || cannot_write(writer);
    if (!S_ISREG(status.st_mode))
        return !kw_cli_fail("%s is not a regular file", writer->path);
    return !status.st_size || writer->overwrites ||
           !kw_cli_fail("%s exists; name another file, or use keyweir snapshot --force",
                        writer->path);
}

/* Each page is a gzip member of its own, so that the file can be whole after any of them. */
static void add_member(struct kw_buf *out, struct kw_str bytes)
{
    z_stream stream = {.next_in = (const Bytef *)bytes.ptr, .avail_in = (uInt)bytes.len};
    if (!deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
                      Z_DEFAULT_STRATEGY)) {
        stream.avail_out = (uInt)deflateBound(&stream, bytes.len);
        stream.next_out = (Bytef *)kw_buf_reserve(out, stream.avail_out);
    }
    out->failed |= deflate(&stream, Z_FINISH) != Z_STREAM_END;
    out->tail += stream.total_out;
    deflateEnd(&stream);
}

static bool write_all(int fd, struct kw_str bytes, off_t at)
{
    for (ssize_t count; bytes.len; bytes = kw_str_skip(bytes, (size_t)count), at += count)
        if ((count = pwrite(fd, bytes.ptr, bytes.len, at)) < 0)
            return false;
    return true;
}

static bool give_name(struct kw_writer *writer)
{
    if (!kw_writer_may_start(writer))
        return false;
    if (rename(kw_text_of(&writer->draft), writer->path) != 0)
        return cannot_write(writer);
    writer->named = true;
    int folder = open(dirname(writer->draft.data), O_RDONLY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return true;
}

/* The records take the place of the last end, if there is one. */
static bool append(struct kw_writer *writer, struct kw_str records, bool ends)
{
    KW_SCOPED_BUF(members);
    KW_SCOPED_BUF(end);
    struct kw_archive after = writer->archive;
    kw_archive_count(&after, records);
    kw_archive_write_end(&after, &end);
    if (records.len)
        add_member(&members, records);
    off_t size = writer->size + (off_t)kw_buf_len(&members);
    if (ends)
        add_member(&members, kw_buf_str(&end));
    errno = ENOMEM;
    if (members.failed || end.failed ||
        !write_all(writer->fd, kw_buf_str(&members), writer->size) ||
        (ends && (ftruncate(writer->fd, writer->size + (off_t)kw_buf_len(&members)) != 0 ||
                  fdatasync(writer->fd) != 0)))
        return false;
    writer->archive = after;
    writer->size = size;
    return true;
}

bool kw_writer_commit(struct kw_writer *writer)
{
    if (!append(writer, KW_STR(""), true))
        return cannot_write(writer);
    return writer->named || give_name(writer);
}

bool kw_writer_add(struct kw_writer *writer, struct kw_str records)
{
    if (!writer->open) {
        kw_buf_printf(&writer->draft, "%s.XXXXXX", writer->path);
        errno = ENOMEM;
        if (!*kw_text_of(&writer->draft) || (writer->fd = mkstemp(writer->draft.data)) < 0)
            return cannot_write(writer);
        writer->open = true;
    }
    if (append(writer, records, writer->durable))
        return !writer->durable || writer->named || give_name(writer);
    cannot_write(writer);
    /* On a full disk, the end still fits where it was. */
    if (writer->named && !append(writer, KW_STR(""), true))
        cannot_write(writer);
    return false;
}

void kw_writer_close(struct kw_writer *writer)
{
    if (writer->open && !writer->named)
        unlink(kw_text_of(&writer->draft));
    if (writer->open)
        close(writer->fd);
    kw_buf_free(&writer->draft);
}

static bool refuse(const struct kw_reader *reader, const char *problem)
{
    return !kw_cli_fail("%s cannot be used: %s", reader->path, problem);
}

/* Returns how many bytes came, or -1 after saying why none can. */
static int read_more(struct kw_reader *reader)
{
    char *space = kw_buf_reserve(&reader->bytes, READ_SIZE);
    int count = space ? gzread(reader->file, space, READ_SIZE) : -1, error;
    gzerror(reader->file, &error);
    const char *problem = NULL;
    if (!space || error == Z_ERRNO)
        problem = strerror(errno);
    else if (gzdirect(reader->file))
        problem = "it is not a keyweir snapshot, which is a gzip file";
    else if (error == Z_BUF_ERROR || (!count && !reader->archive.ended))
        problem = "it is damaged: it ends too soon";
    else if (error || kw_buf_len(&reader->bytes) > LONGEST_RECORD ||
             (!count && kw_buf_len(&reader->bytes)))
        problem = "it is damaged";
    if (problem) {
        refuse(reader, problem);
        return -1;
    }
    reader->bytes.tail += (size_t)count;
    return count;
}

static const char *check_record(struct kw_reader *reader, struct kw_str record)
{
    bool content;
    const char *problem = kw_archive_read(&reader->archive, record, &content);
    if (problem || !content)
        return problem;
    int64_t count = kw_record_apply(NULL, kw_value_of(record), reader->archive.type, KW_STR(""));
    enum kw_record_kind kind;
    if (!count && kw_record_goes_ahead(kw_value_of(record), &kind))
        ++*(kind == KW_RECORD_GROUP ? &reader->groups : &reader->pending);
    reader->weight += kw_record_weight(kw_value_of(record), reader->archive.type);
    reader->elements += (uint64_t)count;
    return count < 0 ? KW_MALFORMED_RECORD : NULL;
}

bool kw_reader_next(struct kw_reader *reader, struct kw_str *records)
{
    if (!reader->file && !(reader->file = gzopen(reader->path, "rbe")))
        return refuse(reader, strerror(errno));
    kw_buf_take(&reader->bytes, reader->given);
    struct kw_scanner scanner = {0};
    size_t scanned = reader->given = 0;
    for (int count = 1; !reader->given && count;) {
        if ((count = read_more(reader)) < 0)
            return false;
        struct kw_str all = kw_buf_str(&reader->bytes);
        const char *at = all.ptr + scanned, *problem = NULL;
        enum kw_scan_status status;
        while (!problem && (status = kw_scan(&scanner, &at, all.ptr + all.len)) != KW_SCAN_MORE) {
            struct kw_str record = {all.ptr + reader->given,
                                    (size_t)(at - all.ptr) - reader->given};
            problem = check_record(reader, status == KW_SCAN_DONE ? record : KW_STR(""));
            reader->given += record.len;
        }
        if (problem)
            return refuse(reader, problem);
        scanned = (size_t)(at - all.ptr);
    }
    *records = (struct kw_str){kw_buf_str(&reader->bytes).ptr, reader->given};
    return true;
}

void kw_reader_close(struct kw_reader *reader)
{
    if (reader->file)
        gzclose(reader->file);
    kw_buf_free(&reader->bytes);
}
