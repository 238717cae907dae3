#include "conf/ini.h"

#include "conf/text.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <ini.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LARGEST_FILE = 64 << 20,
    LONGEST_LINE = 1 << 20,
    READ_SIZE = 16 << 10
};

static const char *read_all(int file, struct kw_buf *text)
{
    while (kw_buf_len(text) <= LARGEST_FILE) {
        char *space = kw_buf_reserve(text, READ_SIZE);
        ssize_t count = space ? read(file, space, READ_SIZE) : -1;
        if (count <= 0)
            return count ? strerror(errno) : NULL;
        text->tail += (size_t)count;
    }
    return "it is larger than 64mb";
}

/* Windows PowerShell saves text this way. */
static const char *convert_utf16(struct kw_buf *text)
{
    char *from = text->data;
    size_t from_len = kw_buf_len(text);
    size_t room = from_len * 2;
    struct kw_buf converted = {0};
    char *to = kw_buf_reserve(&converted, room);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (intptr_t)converter != -1;
    bool done = to && opened && iconv(converter, &from, &from_len, &to, &room) != (size_t)-1;
    if (opened)
        iconv_close(converter);
    converted.tail = done ? (size_t)(to - converted.data) : 0;
    kw_buf_free(text);
    *text = converted;
    return done ? NULL : "it is broken UTF-16; save it as UTF-8";
}

const char *kw_ini_read(const char *path, bool only_regular, struct kw_buf *text)
{
    struct stat status;
    if (only_regular && stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return "it is not a regular file";
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return strerror(errno);
    const char *problem = read_all(file, text);
    close(file);
    if (!problem && (kw_str_starts(kw_buf_str(text), KW_STR("\xff\xfe")) ||
                     kw_str_starts(kw_buf_str(text), KW_STR("\xfe\xff"))))
        problem = convert_utf16(text);
    if (!problem && kw_str_contains(kw_buf_str(text), KW_STR("\0")))
        problem = "it has NUL bytes, so it is not text or not UTF-8; save it as UTF-8";
    return problem;
}

struct ini_reader {
    struct kw_str rest;
    unsigned line;
    bool awaits_option; /* inih tells only of the first line that it could not read */
    const struct kw_ini_handler *handler;
    void *context;
};

static void complain(const struct ini_reader *reader, const char *cause)
{
    reader->handler->mistake(reader->context, reader->line, cause);
}

/* Lines end in LF, CRLF or CR. */
static struct kw_str take_line(struct ini_reader *reader)
{
    struct kw_str line = {reader->rest.ptr, 0};
    while (line.len < reader->rest.len && line.ptr[line.len] != '\n' && line.ptr[line.len] != '\r')
        line.len++;
    reader->rest = kw_str_skip(reader->rest, line.len);
    if (!kw_text_take_prefix(&reader->rest, "\r\r\n")) { /* CRLF, converted once too often */
        kw_text_take_prefix(&reader->rest, "\r");
        kw_text_take_prefix(&reader->rest, "\n");
    }
    reader->line++;
    return kw_text_trim(line);
}

static bool is_blank_or_comment(struct kw_str text)
{
    return !text.len || text.ptr[0] == ';' || text.ptr[0] == '#';
}

/* inih would skip an empty section and cut a long title. */
static void read_section(const struct ini_reader *reader, struct kw_str line)
{
    struct kw_str rest = line;
    struct kw_str title = kw_str_cut(&rest, ']');
    if (title.len == line.len)
        complain(reader, "the closing ] is missing");
    else if (!is_blank_or_comment(kw_text_trim(rest)))
        complain(reader, "only a comment may follow the closing ]");
    reader->handler->section(reader->context, reader->line, kw_text_trim(title));
}

static char *next_line(char *space, int room, void *stream)
{
    struct ini_reader *reader = stream;
    if (reader->awaits_option)
        complain(reader, "expected an option or a [section]; is the equals sign missing?");
    reader->awaits_option = false;
    while (reader->rest.len) {
        struct kw_str line = take_line(reader);
        if (is_blank_or_comment(line))
            continue;
        if (kw_text_take_prefix(&line, "[")) {
            read_section(reader, line);
        } else if (line.len + 1 >= (size_t)room) {
            complain(reader, "the line is longer than 1mb");
        } else {
            memcpy(space, line.ptr, line.len);
            space[line.len] = '\0';
            reader->awaits_option = true;
            return space;
        }
    }
    return NULL;
}

static int on_option(void *user, KW_UNUSED const char *section, const char *name, const char *value)
{
    struct ini_reader *reader = user;
    struct kw_str word = kw_text_trim(kw_str_of(name));
    /* With no = after the name, inih splits at a later : or =, perhaps within a password. */
    if (word.len && !memchr(word.ptr, ' ', word.len) && !memchr(word.ptr, '\t', word.len)) {
        reader->awaits_option = false;
        reader->handler->option(reader->context, reader->line, word, kw_str_of(value));
    }
    return 1;
}

void kw_ini_parse(struct kw_str text, const struct kw_ini_handler *handler, void *context)
{
    ini_allow_multiline = false;
    ini_allow_inline_comments = false;
    ini_use_stack = false;
    ini_initial_alloc = ini_max_line = LONGEST_LINE;
    struct ini_reader reader = {.rest = text, .handler = handler, .context = context};
    if (ini_parse_stream(next_line, &reader, on_option, &reader) < 0)
        complain(&reader, "out of memory");
}
