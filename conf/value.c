/* From the text after a line's `=` to the value that it stands for. */
#include "conf/loader.h"

#include "conf/text.h"
#include "conf/url.h"

#include <ctype.h>
#include <stdlib.h>

/* The last two are what a word processor or a chat makes of the first two. */
static const struct quotes {
    const char *open, *close;
    bool escapes;
} all_quotes[] = {
    {"\"", "\"", true},
    {"'", "'", false},
    {"\u201c", "\u201d", true},
    {"\u2018", "\u2019", false},
};

static void move_byte(struct kw_str *text, struct kw_buf *value)
{
    kw_buf_add(value, (struct kw_str){text->ptr, 1});
    *text = kw_str_skip(*text, 1);
}

/* Reads the escapes of redis.conf. Any other backslash stays, for the sake of patterns. */
static bool take_escape(struct kw_str *text, const struct quotes *quotes, struct kw_buf *value)
{
    const char *names = quotes->escapes ? "\"\\nrtab" : "'";
    const char *bytes = quotes->escapes ? "\"\\\n\r\t\a\b" : "'";
    if (text->len < 2 || text->ptr[0] != '\\')
        return false;
    const char *named = strchr(names, text->ptr[1]);
    int hex = quotes->escapes && text->ptr[1] == 'x' ? kw_text_hex(kw_str_skip(*text, 2)) : -1;
    if (!named && hex < 0)
        return false;
    char byte = (char)(named ? bytes[named - names] : hex);
    kw_buf_add(value, (struct kw_str){&byte, 1});
    *text = kw_str_skip(*text, named ? 2 : 4);
    return true;
}

static bool is_comment_mark(char byte)
{
    return byte == ';' || byte == '#';
}

static const char *read_quoted(struct kw_str text, const struct quotes *quotes,
                               struct kw_buf *value)
{
    while (!kw_text_take_prefix(&text, quotes->close)) {
        if (!text.len)
            return "the closing quote is missing";
        if (!take_escape(&text, quotes, value))
            move_byte(&text, value);
    }
    text = kw_text_trim(text);
    if (text.len && !is_comment_mark(text.ptr[0]))
        return "only a comment may follow the closing quote";
    return NULL;
}

static const char *read_bare(struct kw_str text, enum kw_notation notation, struct kw_buf *value)
{
    size_t len = 0;
    for (; len < text.len; len++) {
        if (!is_comment_mark(text.ptr[len]))
            continue;
        bool after_space = len && isblank((unsigned char)text.ptr[len - 1]);
        bool before_space = len + 1 == text.len || isblank((unsigned char)text.ptr[len + 1]);
        bool semicolon = text.ptr[len] == ';';
        if (notation == KW_WRITTEN_AS_NUMBER || (before_space && (after_space || !len)) ||
            (after_space && semicolon && notation != KW_WRITTEN_AS_SECRET))
            break;
        if (after_space && notation != KW_WRITTEN_AS_PROSE)
            return "a ; or # here may be part of the value or start a comment; put the value in "
                   "quotes";
    }
    kw_buf_add(value, kw_text_trim((struct kw_str){text.ptr, len}));
    return NULL;
}

const char *kw_value_unquote(struct kw_str text, enum kw_notation notation, struct kw_buf *value,
                             bool *quoted)
{
    text = kw_text_trim(text);
    for (size_t i = 0; i < KW_COUNT(all_quotes); i++) {
        *quoted = kw_text_take_prefix(&text, all_quotes[i].open);
        if (*quoted)
            return read_quoted(text, &all_quotes[i], value);
    }
    return read_bare(text, notation, value);
}

/* The NAME of a ${NAME} at the start of the text, or nothing. */
static struct kw_str variable_at(struct kw_str text)
{
    size_t len = 0;
    if (!kw_text_take_prefix(&text, "${"))
        return KW_STR("");
    while (len < text.len && (isalnum((unsigned char)text.ptr[len]) || text.ptr[len] == '_'))
        len++;
    return (struct kw_str){text.ptr, len < text.len && text.ptr[len] == '}' ? len : 0};
}

/* A password from the environment is meant as it is, so the URL's decoding must not alter it. */
static bool add_variable(struct kw_str name, bool in_login, struct kw_buf *value)
{
    KW_SCOPED_BUF(terminated);
    kw_buf_add(&terminated, name);
    const char *content = getenv(kw_text_of(&terminated));
    for (const char *at = content; at && *at; at++) {
        if (in_login && strchr("%/", *at))
            kw_buf_printf(value, "%%%02x", (unsigned)*at);
        else
            kw_buf_add(value, (struct kw_str){at, 1});
    }
    return content != NULL;
}

struct kw_unset kw_value_expand(struct kw_str text, bool is_url, struct kw_buf *value)
{
    struct kw_unset unset = {0};
    struct kw_str login = is_url ? kw_url_login_part(text) : (struct kw_str){text.ptr, 0};
    while (text.len) {
        if (kw_text_take_prefix(&text, "$${")) {
            kw_buf_add(value, KW_STR("${"));
            continue;
        }
        struct kw_str name = variable_at(text);
        bool in_login = text.ptr < login.ptr + login.len;
        if (name.len && add_variable(name, in_login, value)) {
            text = kw_str_skip(text, name.len + strlen("${}"));
            continue;
        }
        if (name.len && !unset.name.len)
            unset.name = name;
        unset.beyond_login |= name.len && !in_login;
        move_byte(&text, value);
    }
    return unset;
}
