#include "conf/ini.h"
#include "conf/options.h"
#include "conf/print.h"
#include "conf/text.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

/* The policy as printed, or the mistakes in it. */
static const char *outcome(const char *text, struct kw_buf *out)
{
    kw_buf_clear(out);
    struct kw_config *config = kw_config_parse(text, out);
    if (config)
        kw_config_print(config, out);
    kw_config_unref(config);
    return kw_text_of(out);
}

static void assert_has(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("no \"%s\" in:\n%s", part, text);
}

static void assert_outcomes(const char *section, const char *const (*cases)[2], size_t count)
{
    KW_SCOPED_BUF(out);
    for (size_t i = 0; i < count; i++) {
        KW_SCOPED_BUF(text);
        kw_buf_printf(&text, "%s%s\n", section, cases[i][0]);
        assert_has(outcome(kw_text_of(&text), &out), cases[i][1]);
    }
}

static void values_are_read_as_people_write_them(KW_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"max-value = 10k", "max-value = 10000\n"},
        {"MAX-VALUE: 64 KB  OBSERVE", "max-value = 64kb observe\n"},
        {"max-value = 1.5MiB;big", "max-value = 1536kb\n"},
        {"max-value = \"2 gb\" # big", "max-value = 2gb\n"},
        {"max-value = 64\u00a0kb", "max-value = 64kb\n"},
        {"max-elements = 7k enforce", "max-elements = 7000\n"},
        {"rate = 2k / s", "rate = 2000/s\n"},
        {"hot-share = 2.5 %", "hot-share = 2.5%\n"},
        {"hot-share = off", "hot-share = off\n"},
        {"hot-window = 0.5s", "hot-window = 500ms\n"},
        {"buckets = Auto", "buckets = auto\n"},
        {"owner = team #1 ; on call", "owner = team #1\n"},
        {"db = 0, 2", "db = 0\ndb = 2\n"},
        {"match = 'a ; b'", "match = \"a ; b\"\n"},
        {"match = \u201cb:*\u201d", "match = b:*\n"},
        {"match = \"a\\*\\x00\"", "match = \"a\\\\*\\x00\"\n"},
        {"match = \u7528\u6237:*", "match = \u7528\u6237:*\n"},
        {"match = $${id}", "match = ${id}\n"},
    };
    assert_outcomes("[rule r]\nmatch = x\n", cases, KW_COUNT(cases));
}

static void addresses_take_every_usual_form(KW_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"[proxy]\nlisten = 7000\nlisten = [::1]:7000\nlisten = *:7001\nlisten = unix:/k.sock",
         "listen = 127.0.0.1:7000\nlisten = [::1]:7000\nlisten = 0.0.0.0:7001\nlisten = /k.sock\n"},
        {"[proxy]\ntls-listen = :7000\ntls-cert = c\ntls-key = k", "\nlisten = off\n"},
        {"[backend]\nurl = cache", "url = redis://cache:6379\n"},
        {"[backend]\nurl = REDISS://[::1]:7/0", "url = rediss://[::1]:7\n"},
        {"[backend]\nurl = unix:///run/a@b.sock?db=0", "url = unix:///run/a@b.sock\n"},
        {"[backend]\nurl = unix://u:p@/r.sock", "url = unix://u:***@/r.sock\n"},
        {"[backend]\nurl = redis+sentinel://:p@a,b:1/my%20name",
         "url = redis+sentinel://:***@a:26379,b:1/my name\n"},
    };
    assert_outcomes("", cases, KW_COUNT(cases));
}

static void a_mistake_has_its_line_cause_and_nearest_name(KW_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"[defaults]\nmax-valeu = 1kb", ":2: unknown option max-valeu; did you mean max-value?"},
        {"[defaults]\n\nmax_item = 1", ":3: unknown option max_item; did you mean max-item?"},
        {"[proxy]\nurl = a", ":2: url belongs in [backend]"},
        {"[defaults]\nmatch = a", ":2: match belongs in a [rule NAME]"},
        {"[default]", ":1: unknown section [default]; did you mean [defaults]?"},
        {"[rules a]", ":1: unknown section [rules a]; did you mean [rule NAME]?"},
        {"[rule]", ":1: a rule needs a name"},
        {"[rule a", ":1: the closing ] is missing"},
        {"[rule a]\n[rule b]\nmatch = b", ":1: rule a selects no keys"},
        {"[rule a]\ndb = 1\n[rule A]\ndb = 2", ":3: there is already a rule A, at policy:1"},
        {"max-value = 1kb", ":1: an option must follow"},
        {"[defaults]\nmax-value 1kb\nrate 5", ":3: expected an option"},
        {"[defaults]\nrate = 1\nrate = 2", ":3: rate is already set, at policy:2"},
        {"[defaults]\nhot-action = copys", "did you mean copies?"},
        {"[defaults]\nmax-value = 10kbb", ":2: invalid max-value \"10kbb\": unknown unit"},
        {"[defaults]\nmax-value = 0", "must be at least 1, or off"},
        {"[defaults]\nmax-value = -1", "expected a size"},
        {"[defaults]\nmax-value =", "expected a size"},
        {"[defaults]\nmax-value = 99999999999999999999", "too many digits"},
        {"[defaults]\nmax-elements = 5,000", "without separators"},
        {"[defaults]\nmax-elements = 5.000", "without separators"},
        {"[defaults]\nhot-window = 5", "no unit"},
        {"[defaults]\nhot-share = 101%", "must be at most 100%"},
        {"[rule a]\nmatch = \"a", ":2: invalid match: the closing quote is missing"},
        {"[rule a]\nmatch = a #b", "put the value in quotes"},
        {"[proxy]\nthreads = 65", "must be at most 64"},
        {"[proxy]\nlisten = ::1:6380", "in brackets"},
        {"[proxy]\nlisten = 127.0.0.1", "the port is missing"},
        {"[proxy]\nlisten = a:65536", "up to 65535"},
        {"[proxy]\nlisten = 1\nlisten = 1", "twice"},
        {"[proxy]\nlisten = off", ":2: listen is off"},
        {"[proxy]\ntls-listen = 1", ":2: tls-listen needs tls-cert"},
        {"[backend]\nurl = redis://a/3", "only db 0"},
        {"[backend]\nurl = http://a", "expected redis://"},
        {"[backend]\nurl = redis+sentinel://a", "name is missing"},
        {"[backend]\npassword = ${KW_NOT_SET}", ":2: password uses ${KW_NOT_SET}, which is not"},
    };
    assert_outcomes("", cases, KW_COUNT(cases));
}

static void a_password_is_used_whole(KW_UNUSED void **state)
{
    static const char *const cases[][3] = {
        {"password = p(#,)x", "", "p(#,)x"},
        {"password = \"p(#,)x\" ; quoted", "", "p(#,)x"},
        {"password = #a;b", "", "#a;b"},
        {"password = ' a ;b '", "", " a ;b "},
        {"url = redis://:p(#,)x@host", "", "p(#,)x"},
        {"url = redis://app:p@:/?%zz%41@host:1/0", "app", "p@:/?%zzA"},
        {"url = redis://secret@host", "", "secret"},
        {"url = redis://app@host\npassword = b", "app", "b"},
        {"user = c\nurl = redis://app:a@host", "c", "a"},
        {"url = redis://app:${KW_SECRET}@host", "app", "/a%41@b"},
        {"password = ${KW_SECRET}", "", "/a%41@b"},
    };
    setenv("KW_SECRET", "/a%41@b", 1);
    for (size_t i = 0; i < KW_COUNT(cases); i++) {
        KW_SCOPED_BUF(text);
        KW_SCOPED_BUF(problems);
        kw_buf_printf(&text, "[backend]\n%s", cases[i][0]);
        struct kw_config *config = kw_config_parse(kw_text_of(&text), &problems);
        assert_string_equal(kw_text_of(&problems), "");
        assert_string_equal(config->backend.url.user ? config->backend.url.user : "", cases[i][1]);
        assert_string_equal(config->backend.url.password, cases[i][2]);
        kw_config_unref(config);
    }
}

static void a_password_is_never_shown(KW_UNUSED void **state)
{
    static const char *const cases[] = {
        "[backend]\npassword = hunter2",       "[backend]\npassword = hunter2 ;x",
        "[backend]\npassword hunter2",         "[backend]\npassword hunter2=x",
        "[backend]\npasword = hunter2",        "[backend]\npassword = \"hunter2",
        "[backend]\nurl = redis://a:hunter2",  "[backend]\nurl = redis://hunter2@host",
        "[backend]\nurl = rediz://:hunter2@a", "[backend]\nurl = redis://a?password=hunter2"};
    KW_SCOPED_BUF(out);
    for (size_t i = 0; i < KW_COUNT(cases); i++)
        assert_null(strstr(outcome(cases[i], &out), "hunter2"));
    assert_has(outcome(cases[1], &out), "policy:2: invalid password");
}

static void files_load_alike_however_they_were_saved(KW_UNUSED void **state)
{
    static const char *const variants[] = {
        "\ufeff[rule sale]\r\nmatch = a:*\r\nmax-value = 1kb\r\n",
        "[rule sale]\rmatch = a:*\rmax-value = 1kb",
        "  [ RULE  SALE ] ; ours\n    Match = a:*\n\t\tMax-Value=1 KB\n",
        "# \xe9t\xe9\n[rule \"sale\"]\n\u00a0\u00a0match = \"a:*\"\n  ; note\nmax-value = '1kb'\n",
    };
    KW_SCOPED_BUF(clean);
    KW_SCOPED_BUF(out);
    assert_has(outcome("[rule sale]\nmatch = a:*\nmax-value = 1kb\n", &clean), "[rule sale]");
    for (size_t i = 0; i < KW_COUNT(variants); i++)
        assert_string_equal(outcome(variants[i], &out), kw_text_of(&clean));
}

static void long_lines_and_names_are_kept_whole_or_refused(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(text);
    KW_SCOPED_BUF(out);
    kw_buf_printf(&text, "[rule %0300d]\nmatch = %0500000d\n", 1, 2);
    assert_has(outcome(kw_text_of(&text), &out), kw_text_of(&text));
    kw_buf_printf(&text, ";%02000000d\nmatch = %02000000d\n", 3, 4);
    assert_string_equal(outcome(kw_text_of(&text), &out),
                        "policy:4: the line is longer than 1mb\n");
}

static void damaged_files_load_or_are_refused_with_a_line(KW_UNUSED void **state)
{
    static const char marks[] = "[]=:;#\"'\\${}%@/,.* \n\r09k\xff\xe2";
    static const char sample[] = "[proxy]\nlisten = [::1]:1\n[backend]\n"
                                 "url = redis+sentinel://u:${PATH}@a:1,b/m/0\n[rule r]\n"
                                 "match = \"a\\x41[b-c]*\"\ndb = 1,2\nrate = 1.5k/s observe\n";
    KW_SCOPED_BUF(out);
    srand48(3);
    for (int round = 0; round < 3000; round++) {
        char text[sizeof sample];
        memcpy(text, sample, sizeof sample);
        for (int i = 0; i <= round % 3; i++)
            text[(size_t)lrand48() % (sizeof text - 1)] = marks[(size_t)lrand48() % sizeof marks];
        const char *result = outcome(text, &out);
        assert_true(!strncmp(result, "[proxy]\n", 8) || !strncmp(result, "policy:", 7));
    }
}

static void restart_options_keep_their_running_values(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(out);
    struct kw_config *started = kw_config_parse("[proxy]\nlisten = 1\nthreads = 1", &out);
    struct kw_config *loaded =
        kw_config_parse("[proxy]\nlisten = 2\nthreads = auto\nmax-clients = 9", &out);
    kw_config_name_restarts(loaded, started, &out);
    assert_string_equal(kw_text_of(&out), "listen,threads");
    struct kw_config *config = kw_config_derive(loaded, started, NULL, 0);
    kw_config_unref(started);
    kw_config_unref(loaded);
    assert_int_equal(config->proxy.listen.items[0].port, 1);
    assert_int_equal(config->proxy.threads, 1);
    assert_false(config->proxy.threads_auto);
    assert_int_equal(config->proxy.max_clients, 9);
    kw_config_unref(config);
}

/* Each table of the manual has rows that start "| `name` | `default` |", in the table's order. */
static void the_manual_lists_every_option_with_its_default(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(manual);
    assert_null(kw_ini_read("docs/policy.md", true, &manual));
    const char *at = strstr(kw_text_of(&manual), "\n## Options\n");
    assert_non_null(at);
    KW_EACH_OPTION (option) {
        KW_SCOPED_BUF(row);
        kw_buf_printf(&row, "\n| `%s` | ", option->name);
        kw_buf_printf(&row, option->fallback ? "`%s` |" : "%s|", option->fallback ?: "");
        at = strstr(at + 1, "\n| `");
        if (!at || strncmp(at, kw_text_of(&row), kw_buf_len(&row)) != 0) {
            fail_msg("docs/policy.md needs the row%s", kw_text_of(&row));
            return;
        }
        const char *restart = strstr(at, "Needs a restart");
        assert_int_equal(restart && restart < strchr(at + 1, '\n'),
                         (option->flags & KW_OPTION_RESTART) != 0);
    }
    const char *extra = strstr(at + 1, "\n| `");
    assert_true(!extra || extra > strstr(at, "\n## "));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_read_as_people_write_them),
        cmocka_unit_test(addresses_take_every_usual_form),
        cmocka_unit_test(a_mistake_has_its_line_cause_and_nearest_name),
        cmocka_unit_test(a_password_is_used_whole),
        cmocka_unit_test(a_password_is_never_shown),
        cmocka_unit_test(files_load_alike_however_they_were_saved),
        cmocka_unit_test(long_lines_and_names_are_kept_whole_or_refused),
        cmocka_unit_test(damaged_files_load_or_are_refused_with_a_line),
        cmocka_unit_test(restart_options_keep_their_running_values),
        cmocka_unit_test(the_manual_lists_every_option_with_its_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
