#include "conf/inputs.h"

#include "conf/text.h"
#include "protocol/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    EMPTY_SECONDS = 30
};

void kw_inputs_escape(struct kw_buf *pattern, const char *path)
{
    for (; *path; path++) {
        if (strchr("*?[\\", *path))
            kw_buf_add(pattern, KW_STR("\\"));
        kw_buf_add(pattern, (struct kw_str){path, 1});
    }
}

static int stop_unless_missing(KW_UNUSED const char *path, int error)
{
    return error != ENOENT && error != ENOTDIR;
}

bool kw_inputs_list(const char *pattern, glob_t *found)
{
    *found = (glob_t){0};
    int result = glob(pattern, GLOB_MARK, stop_unless_missing, found);
    return result == 0 || result == GLOB_NOMATCH;
}

typedef uint64_t fold_file(const char *path, uint64_t sum);

static uint64_t fold_pattern(const char *pattern, fold_file *fold, uint64_t sum)
{
    glob_t found;
    if (kw_inputs_list(pattern, &found)) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            sum = fold(found.gl_pathv[i], sum);
    }
    globfree(&found);
    return sum;
}

static uint64_t fold_all(const struct kw_inputs *inputs, fold_file *fold)
{
    uint64_t sum = 0;
    for (struct kw_str rest = kw_buf_str(&inputs->patterns); rest.len;)
        sum = fold_pattern(kw_str_cut(&rest, '\0').ptr, fold, sum);
    return sum;
}

static uint64_t stamp_file(const char *path, uint64_t stamp)
{
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return stamp;
    uint64_t facts[] = {file.st_dev, file.st_ino, (uint64_t)file.st_size,
                        (uint64_t)file.st_ctim.tv_sec, (uint64_t)file.st_ctim.tv_nsec};
    return XXH64(path, strlen(path), XXH64(facts, sizeof facts, stamp));
}

void kw_inputs_add_pattern(struct kw_inputs *inputs, const char *pattern)
{
    kw_buf_add(&inputs->patterns, (struct kw_str){pattern, strlen(pattern) + 1});
    inputs->stamp = fold_pattern(pattern, stamp_file, inputs->stamp);
}

void kw_inputs_add_file(struct kw_inputs *inputs, const char *path)
{
    KW_SCOPED_BUF(pattern);
    kw_inputs_escape(&pattern, path);
    kw_inputs_add_pattern(inputs, kw_text_of(&pattern));
}

uint64_t kw_inputs_stamp(const struct kw_inputs *inputs)
{
    return fold_all(inputs, stamp_file);
}

static bool was_just_emptied(int file)
{
    struct stat status;
    return fstat(file, &status) == 0 && !status.st_size &&
           time(NULL) - status.st_ctime < EMPTY_SECONDS;
}

/* A read lease is refused while the file is open for writing. A writer that comes during the
 * instant of ours raises a signal, which must be one that is ignored by default. */
static uint64_t count_writers(const char *path, uint64_t count)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return count;
    bool leased = fcntl(file, F_SETSIG, SIGURG) == 0 && fcntl(file, F_SETLEASE, F_RDLCK) == 0;
    bool written = !leased && (errno == EAGAIN || was_just_emptied(file));
    close(file);
    return count + written;
}

bool kw_inputs_being_written(const struct kw_inputs *inputs)
{
    return fold_all(inputs, count_writers) > 0;
}
