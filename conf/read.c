/* Sections, options and includes, file by file. */
#include "conf/loader.h"

#include "conf/ini.h"
#include "conf/options.h"
#include "conf/text.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

enum {
    MOST_SHOWN = 20,
    DEEPEST_INCLUDE = 16,
    LONGEST_RULE_NAME = 512
};

enum part {
    BEFORE_SECTIONS,
    IN_UNKNOWN,
    IN_PROXY,
    IN_BACKEND,
    IN_DEFAULTS,
    IN_RULE
};

struct file {
    struct kw_loader *loader;
    const char *path, *folder;
    unsigned depth;
    enum part part;
    struct kw_place set_at[KW_MOST_OPTIONS]; /* in the current rule */
};

static void print_place(struct kw_buf *out, struct kw_place place)
{
    kw_text_add_printable(out, kw_str_of(place.file ? place.file : "command line"));
    if (place.line)
        kw_buf_printf(out, ":%u", place.line);
}

__attribute__((format(printf, 4, 0))) static void report(struct kw_buf *out, struct kw_place place,
                                                         const char *kind, const char *format,
                                                         va_list list)
{
    KW_SCOPED_BUF(message);
    kw_buf_vprintf(&message, format, list);
    kw_buf_add(out, kw_str_of(kind));
    print_place(out, place);
    kw_buf_add(out, KW_STR(": "));
    kw_text_add_printable(out, kw_buf_str(&message));
    kw_buf_add(out, KW_STR("\n"));
}

void kw_loader_fail(struct kw_loader *loader, struct kw_place place, const char *format, ...)
{
    va_list list;
    va_start(list, format);
    if (++loader->mistakes <= MOST_SHOWN)
        report(loader->problems, place, "", format, list);
    else if (loader->mistakes == MOST_SHOWN + 1)
        kw_buf_add(loader->problems, KW_STR("and more\n"));
    va_end(list);
}

void kw_loader_warn(struct kw_loader *loader, struct kw_place place, const char *format, ...)
{
    va_list list;
    va_start(list, format);
    report(&loader->config->warnings, place, "warning: ", format, list);
    va_end(list);
}

/* Returns false if the value cannot be used for want of a variable. */
static bool expand(struct kw_loader *loader, struct kw_place place, const struct kw_option *option,
                   struct kw_str text, struct kw_buf *value)
{
    struct kw_unset unset = kw_value_expand(text, option->type == &kw_type_url, value);
    int len = (int)unset.name.len;
    loader->scratch.failed |= value->failed;
    if (!len)
        return true;
    if (!loader->config->source.offline) {
        kw_loader_fail(loader, place, "%s uses ${%.*s}, which is not set; for that text write $${",
                       option->name, len, unset.name.ptr);
        return false;
    }
    kw_loader_warn(loader, place, "${%.*s} is not set here, so %s is not checked in full", len,
                   unset.name.ptr, option->name);
    bool takes_any_text = option->type == &kw_type_patterns || option->type == &kw_type_names ||
                          option->type == &kw_type_path || option->type == &kw_type_secret;
    bool usable = takes_any_text || !unset.beyond_login;
    loader->skipped |= !usable;
    return usable;
}

void kw_loader_set(struct kw_loader *loader, struct kw_place place, const char *folder,
                   const struct kw_option *option, struct kw_str text, void *owner)
{
    KW_SCOPED_BUF(value);
    KW_SCOPED_BUF(why);
    struct kw_parse parse = {option, &loader->config->arena, folder, &why,
                             text.ptr == option->fallback};
    if (expand(loader, place, option, text, &value) &&
        !kw_option_set(&parse, kw_buf_str(&value), owner))
        kw_loader_fail(loader, place, "%s", kw_text_of(&why));
}

static void read_file(struct kw_loader *loader, const char *path, struct kw_place from,
                      unsigned depth);

static bool was_read(struct kw_loader *loader, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    for (size_t i = 0; i < loader->files.count; i++) {
        const struct stat *known = &loader->files.items[i];
        if (known->st_ino == status.st_ino && known->st_dev == status.st_dev)
            return true;
    }
    KW_ARENA_PUSH(&loader->scratch, &loader->files, status);
    return false;
}

/* A wildcard may match no file, a folder, or a file that was read already. */
static void include_matches(const struct file *file, struct kw_place place, const char *pattern)
{
    struct kw_loader *loader = file->loader;
    glob_t found;
    if (!kw_inputs_list(pattern, &found))
        kw_loader_fail(loader, place, "cannot list %s: %s", pattern, strerror(errno));
    else if (!found.gl_pathc)
        kw_loader_warn(loader, place, "no file matches %s", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        if (path[strlen(path) - 1] != '/' && !was_read(loader, path))
            read_file(loader, path, place, file->depth + 1);
    }
    globfree(&found);
}

static void include(const struct file *file, struct kw_place place, const char *name)
{
    struct kw_loader *loader = file->loader;
    const char *folder = name[0] == '/' ? "" : file->folder;
    KW_SCOPED_BUF(path);
    if (!name[0]) {
        kw_loader_fail(loader, place, "include needs a file, or a pattern such as rules.d/*.ini");
    } else if (file->depth == DEEPEST_INCLUDE) {
        kw_loader_fail(loader, place, "includes nest more than %d deep", DEEPEST_INCLUDE);
    } else if (strpbrk(name, "*?[")) {
        kw_inputs_escape(&path, folder);
        kw_buf_add(&path, kw_str_of(name));
        kw_inputs_add_pattern(loader->inputs, kw_text_of(&path));
        include_matches(file, place, kw_text_of(&path));
    } else {
        kw_buf_printf(&path, "%s%s", folder, name);
        kw_inputs_add_file(loader->inputs, kw_text_of(&path));
        if (was_read(loader, kw_text_of(&path)))
            kw_loader_fail(loader, place, "%s is included twice, or in a loop", name);
        else
            read_file(loader, kw_text_of(&path), place, file->depth + 1);
    }
    loader->scratch.failed |= path.failed;
}

static bool is_rule_name(struct kw_str name)
{
    for (struct kw_str rest = name; rest.len;) {
        size_t len = kw_text_printable(rest);
        if (!len || (len == 1 && !isalnum((uint8_t)rest.ptr[0]) && !strchr(" ._-:", rest.ptr[0])))
            return false;
        rest = kw_str_skip(rest, len);
    }
    return name.len > 0 && name.len <= LONGEST_RULE_NAME;
}

/* Errors carry the name, and clients retry one that has a word like LOADING or OOM in it. */
static void tidy_rule_name(char *name)
{
    bool shouts = false;
    size_t capitals = 0;
    for (const char *at = name; *at; at++) {
        capitals = isupper((uint8_t)*at) ? capitals + 1 : 0;
        shouts |= capitals == 3;
    }
    for (; *name; name++) {
        if (*name == ' ')
            *name = '-';
        else if (shouts)
            *name = (char)tolower((uint8_t)*name);
    }
}

static enum part begin_rule(struct file *file, struct kw_place place, struct kw_str title)
{
    struct kw_loader *loader = file->loader;
    KW_SCOPED_BUF(text);
    if (kw_value_unquote(title, KW_WRITTEN_AS_PROSE, &text, &(bool){false}) ||
        !is_rule_name(kw_buf_str(&text))) {
        kw_loader_fail(loader, place,
                       "a rule needs a name, as in [rule carts], of at most %d letters, digits "
                       "and . _ - :",
                       LONGEST_RULE_NAME);
        return IN_UNKNOWN;
    }
    struct kw_written_rule written = {.place = place};
    char *name = kw_arena_copy(&loader->config->arena, kw_buf_str(&text));
    if (!name)
        return IN_UNKNOWN;
    tidy_rule_name(name);
    kw_buf_clear(&text);
    print_place(&text, place);
    written.rule.name = name;
    written.rule.place = kw_arena_copy(&loader->config->arena, kw_buf_str(&text));
    KW_ARENA_PUSH(&loader->scratch, &loader->rules, written);
    memset(file->set_at, 0, sizeof file->set_at);
    return loader->scratch.failed ? IN_UNKNOWN : IN_RULE;
}

static void on_section(void *context, unsigned line, struct kw_str title)
{
    static const char *const titles[] = {
        [IN_PROXY] = "proxy", "backend", "defaults", [IN_RULE] = "rule"};
    struct file *file = context;
    struct kw_place place = {file->path, line};
    struct kw_nearest nearest = {.typed = {title.ptr, 0}};
    while (nearest.typed.len < title.len && isalpha((uint8_t)title.ptr[nearest.typed.len]))
        nearest.typed.len++;
    struct kw_str rest = kw_str_skip(title, nearest.typed.len);
    if (kw_str_is(nearest.typed, "rule") && (!rest.len || kw_text_trim(rest).len < rest.len)) {
        file->part = begin_rule(file, place, rest);
        return;
    }
    for (file->part = IN_PROXY; file->part <= IN_RULE; file->part++) {
        if (kw_str_is(title, titles[file->part]))
            return;
        kw_nearest_offer(&nearest, titles[file->part]);
    }
    file->part = IN_UNKNOWN;
    if (nearest.distance > 2 || nearest.name == titles[IN_RULE])
        nearest.name = "rule NAME";
    kw_loader_fail(file->loader, place, "unknown section [%.*s]; did you mean [%s]?",
                   (int)KW_MIN(title.len, (size_t)64), title.ptr, nearest.name);
}

static const struct kw_option *find_option(const struct file *file, struct kw_place place,
                                           struct kw_str name)
{
    enum kw_heading section = file->part == IN_PROXY ? KW_UNDER_PROXY : KW_UNDER_RULE;
    KW_SCOPED_BUF(why);
    const struct kw_option *option =
        kw_option_find(file->part == IN_BACKEND ? KW_UNDER_BACKEND : section, name, &why);
    if (!option) {
        kw_loader_fail(file->loader, place, "%s", kw_text_of(&why));
    } else if (file->part == IN_DEFAULTS && (option->flags & KW_OPTION_SELECTS)) {
        kw_loader_fail(file->loader, place, "%s belongs in a [rule NAME]", option->name);
        return NULL;
    }
    return option;
}

static bool is_all_printable(struct kw_str text)
{
    for (size_t len = 0; text.len; text = kw_str_skip(text, len)) {
        len = text.ptr[0] == '\t' ? 1 : kw_text_printable(text);
        if (!len)
            return false;
    }
    return true;
}

/* As in a name that was copied from a file on macOS: U+0300 to U+033F, or the marks of kana. */
static bool has_loose_accent(struct kw_str text)
{
    return kw_str_contains(text, KW_STR("\xcc")) || kw_str_contains(text, KW_STR("\u3099")) ||
           kw_str_contains(text, KW_STR("\u309a"));
}

static void warn_of_doubts(const struct file *file, struct kw_place place,
                           const struct kw_option *option, struct kw_str line, const char *value,
                           bool quoted)
{
    bool is_name = option->type == &kw_type_patterns || option->type == &kw_type_names;
    if (is_name && !quoted && strpbrk(value, " \t,"))
        kw_loader_warn(file->loader, place,
                       "this is read as one %s; give each a line of its own, or quote it",
                       option->name);
    /* Bytes that only the value has came from escapes, and those only the line has, from a comment.
     */
    bool is_exact = option->type->notation == KW_WRITTEN_AS_NAME ||
                    option->type->notation == KW_WRITTEN_AS_SECRET;
    if (is_exact && !is_all_printable(line) && !is_all_printable(kw_str_of(value)))
        kw_loader_warn(file->loader, place,
                       "%s has bytes that are invisible or not UTF-8; they are taken as they "
                       "are, so save the file as UTF-8 if it is meant as text",
                       option->name);
    else if (is_name && has_loose_accent(line) && has_loose_accent(kw_str_of(value)))
        kw_loader_warn(file->loader, place,
                       "%s has an accent as a character of its own, so it does not match the usual "
                       "spelling; type it again, or write its bytes as \\xHH",
                       option->name);
}

static void *owner_of(const struct file *file, const struct kw_option *option)
{
    struct kw_loader *loader = file->loader;
    if (file->part != IN_RULE)
        return file->part == IN_DEFAULTS ? (void *)&loader->defaults : loader->config;
    struct kw_written_rule *written = &loader->rules.items[loader->rules.count - 1];
    written->sets[option - kw_options] = true;
    return &written->rule;
}

static void set_option(struct file *file, struct kw_place place, const struct kw_option *option,
                       struct kw_str text)
{
    struct kw_loader *loader = file->loader;
    struct kw_place *set_at = file->part == IN_RULE ? file->set_at : loader->set_at;
    set_at += option - kw_options;
    KW_SCOPED_BUF(name);
    if (set_at->line && !option->type->item_size)
        kw_loader_fail(loader, place, "%s is already set, at %s:%u", option->name, set_at->file,
                       set_at->line);
    else if (option->type != &kw_type_include)
        kw_loader_set(loader, place, file->folder, option, text, owner_of(file, option));
    else if (expand(loader, place, option, text, &name))
        include(file, place, kw_text_of(&name));
    *set_at = place;
}

static void on_option(void *context, unsigned line, struct kw_str name, struct kw_str text)
{
    struct file *file = context;
    struct kw_place place = {file->path, line};
    if (file->part == BEFORE_SECTIONS) {
        kw_loader_fail(file->loader, place,
                       "an option must follow [proxy], [backend], [defaults] or [rule NAME]");
        file->part = IN_UNKNOWN;
    }
    const struct kw_option *option =
        file->part == IN_UNKNOWN ? NULL : find_option(file, place, name);
    if (!option)
        return;
    KW_SCOPED_BUF(value);
    bool quoted = false;
    const char *problem = kw_value_unquote(text, option->type->notation, &value, &quoted);
    file->loader->scratch.failed |= value.failed;
    if (problem) {
        kw_loader_fail(file->loader, place, "invalid %s: %s", option->name, problem);
        return;
    }
    warn_of_doubts(file, place, option, text, kw_text_of(&value), quoted);
    set_option(file, place, option, kw_buf_str(&value));
}

static void on_mistake(void *context, unsigned line, const char *cause)
{
    const struct file *file = context;
    kw_loader_fail(file->loader, (struct kw_place){file->path, line}, "%s", cause);
}

void kw_loader_read_text(struct kw_loader *loader, const char *path, struct kw_str text,
                         unsigned depth)
{
    static const struct kw_ini_handler handler = {on_section, on_option, on_mistake};
    const char *slash = strrchr(path, '/');
    struct kw_str folder = {path, slash ? (size_t)(slash - path) + 1 : 0};
    struct file file = {.loader = loader,
                        .path = kw_arena_copy(&loader->scratch, kw_str_of(path)),
                        .folder = kw_arena_copy(&loader->scratch, folder),
                        .depth = depth};
    if (file.path && file.folder)
        kw_ini_parse(text, &handler, &file);
}

static void read_file(struct kw_loader *loader, const char *path, struct kw_place from,
                      unsigned depth)
{
    KW_SCOPED_BUF(text);
    const char *problem = kw_ini_read(path, loader->reloading || depth > 0, &text);
    if (problem)
        kw_loader_fail(loader, from, "cannot read %s: %s", depth ? path : "the file", problem);
    else
        kw_loader_read_text(loader, path, kw_buf_str(&text), depth);
}

void kw_loader_read_file(struct kw_loader *loader, const char *path)
{
    kw_inputs_add_file(loader->inputs, path);
    was_read(loader, path);
    read_file(loader, path, (struct kw_place){path, 0}, 0);
}
