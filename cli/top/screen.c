/* Draws `top` with curses, and reads its keys. */

#include "cli/grid.h"
#include "cli/top/fleet.h"
#include "cli/top/view.h"
#include "conf/text.h"
#include "proxy/runtime/worker.h"

#include <curses.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    KEY_WAIT_MS = 100,
    ESCAPE = 27,
    CONTROL_C = 3,
    MOST_NOTICES = 3,
    ADVICE_LINES = 2,
    FOOTER_LINES = ADVICE_LINES + 2,
    HEADING_COLOR = 1,
    ALARM_COLOR = 2
};

struct screen {
    struct kw_poller *pollers;
    size_t poller_count;
    json_t *fleet;
    json_t *trails; /* recent rates, by a hot key's identity */
    uint64_t refresh_ms;

    struct kw_pane panes[KW_PANES];
    unsigned pane; /* the one with the selection */
    size_t row;
    struct kw_buf selected; /* its identity, once the user has chosen; it follows the row */

    struct kw_poller *explainer; /* set while an explanation is open */
    json_t *explained, *explanation;
    int scrolled;
    int y;
};

static void extend_trails(struct screen *screen)
{
    json_t *trails = json_object(), *row;
    size_t i;
    json_array_foreach (json_object_get(screen->fleet, "hotkey"), i, row) {
        KW_SCOPED_BUF(identity);
        kw_fleet_identify(&identity, row);
        json_t *trail = json_object_get(screen->trails, kw_text_of(&identity));
        trail = trail ? json_incref(trail) : json_array();
        json_array_append(trail, json_object_get(row, "qps"));
        if (json_array_size(trail) > KW_TRAIL_POINTS)
            json_array_remove(trail, 0);
        json_object_set(row, "trail", trail);
        json_object_set_new(trails, kw_text_of(&identity), trail);
    }
    json_decref(screen->trails);
    screen->trails = trails;
}

static void collect(struct screen *screen)
{
    json_decref(screen->fleet);
    screen->fleet = json_object();
    for (size_t i = 0; i < screen->poller_count; i++) {
        KW_SCOPED_JSON(status) = kw_poller_status(&screen->pollers[i]);
        kw_fleet_add(screen->fleet, screen->pollers[i].proxy->name, status);
    }
    extend_trails(screen);
    screen->refresh_ms = kw_clock_us() / 1000 + screen->pollers->interval_ms;
}

static size_t count_rows(const struct screen *screen, unsigned pane)
{
    return json_array_size(screen->panes[pane].rows);
}

static json_t *selected_row(const struct screen *screen)
{
    return json_array_get(screen->panes[screen->pane].rows, screen->row);
}

static void select_row(struct screen *screen, unsigned pane, size_t row)
{
    screen->pane = pane;
    screen->row = row;
    kw_buf_clear(&screen->selected);
    kw_fleet_identify(&screen->selected, selected_row(screen));
}

/* The next pane in that direction that has rows. */
static unsigned next_pane(const struct screen *screen, unsigned step)
{
    unsigned pane = screen->pane;
    do
        pane = (pane + step) % KW_PANES;
    while (!count_rows(screen, pane) && pane != screen->pane);
    return pane;
}

/* Until the user chooses, the selection is on the first row of all. */
static void find_selection(struct screen *screen)
{
    if (!kw_buf_len(&screen->selected))
        screen->pane = screen->row = 0;
    if (!count_rows(screen, screen->pane))
        screen->pane = next_pane(screen, 1);
    size_t i, count = count_rows(screen, screen->pane);
    screen->row = KW_MIN(screen->row, count - (count > 0));
    json_t *row;
    json_array_foreach (screen->panes[screen->pane].rows, i, row) {
        KW_SCOPED_BUF(identity);
        kw_fleet_identify(&identity, row);
        if (kw_str_equal(kw_buf_str(&identity), kw_buf_str(&screen->selected)))
            screen->row = i;
    }
}

KW_PRINTF(3) static void put(struct screen *screen, attr_t style, const char *format, ...)
{
    KW_SCOPED_BUF(text);
    KW_SCOPED_BUF(line);
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&text, format, arguments);
    va_end(arguments);
    kw_grid_add(&line, kw_text_of(&text), (size_t)COLS, false);
    attrset(style);
    mvaddstr(screen->y++, 0, kw_text_of(&line));
}

/* Deals the free lines out in turn. A pane that gets any also needs one for its headings. */
static void share_lines(const struct screen *screen, int lines, size_t shown[KW_PANES])
{
    lines -= KW_PANES;
    for (int before = lines + 1; lines < before;) {
        before = lines;
        for (unsigned i = 0; i < KW_PANES; i++) {
            unsigned pane = (screen->pane + i) % KW_PANES;
            int needed = shown[pane] ? 1 : 2;
            if (shown[pane] < count_rows(screen, pane) && lines >= needed) {
                shown[pane]++;
                lines -= needed;
            }
        }
    }
}

static void draw_pane(struct screen *screen, unsigned index, size_t shown)
{
    const struct kw_pane *pane = &screen->panes[index];
    size_t count = count_rows(screen, index);
    size_t first = index == screen->pane && screen->row >= shown ? screen->row + 1 - shown : 0;
    attr_t title = A_BOLD | COLOR_PAIR(HEADING_COLOR);
    if (shown < count)
        put(screen, title, "%s: %zu of %zu", pane->title, shown, count);
    else
        put(screen, title, "%s%s", pane->title, count ? "" : ": none");
    for (size_t i = 0; shown && i <= shown; i++) {
        const json_t *row = i ? json_array_get(pane->rows, first + i - 1) : NULL;
        const char *state = kw_json_text(row, "state");
        attr_t style = !row                          ? COLOR_PAIR(HEADING_COLOR)
                       : row == selected_row(screen) ? A_REVERSE
                                                     : 0;
        if (!strcmp(state, "down") || !strcmp(state, "failed"))
            style |= COLOR_PAIR(ALARM_COLOR);
        KW_SCOPED_BUF(line);
        kw_pane_add_line(&line, pane, row);
        put(screen, style, " %s", kw_text_of(&line));
    }
}

/* Breaks a long one before the command that it ends with. */
static void draw_advice(struct screen *screen, const char *advice)
{
    const char *command = strstr(advice, "keyweir ");
    int first = command && kw_grid_width(advice) > (size_t)COLS ? (int)(command - advice) : 0;
    if (first)
        put(screen, A_BOLD, "%.*s", first - 1, advice);
    put(screen, A_BOLD, "%s", advice + first);
}

static void draw_footer(struct screen *screen, const json_t *row, const char *keys)
{
    KW_SCOPED_BUF(source);
    kw_view_add_source(&source, row);
    screen->y = LINES - FOOTER_LINES;
    put(screen, 0, "%s", kw_text_of(&source));
    draw_advice(screen, kw_json_text(row, "advice"));
    screen->y = LINES - 1;
    put(screen, A_REVERSE, "%s", keys);
}

static void draw_tables(struct screen *screen)
{
    size_t i, shown[KW_PANES] = {0};
    json_t *notice;
    json_array_foreach (json_object_get(screen->fleet, "notices"), i, notice)
        if (i < MOST_NOTICES)
            put(screen, A_BOLD | COLOR_PAIR(ALARM_COLOR), "%s", json_string_value(notice));
    share_lines(screen, LINES - screen->y - FOOTER_LINES - 1, shown);
    for (unsigned pane = 0; pane < KW_PANES; pane++)
        draw_pane(screen, pane, shown[pane]);
    draw_footer(screen, selected_row(screen),
                " Up/Down select  Tab next table  Enter explain  s sort  r reverse  q quit");
}

static void draw_explanation(struct screen *screen)
{
    if (!screen->explanation)
        screen->explanation = kw_poller_take_explanation(screen->explainer);
    put(screen, A_BOLD | COLOR_PAIR(HEADING_COLOR), "EXPLAIN %s%s",
        kw_json_text(screen->explained, "key"), screen->explanation ? "" : " ...");
    json_object_del(screen->explanation, "key");
    int room = LINES - screen->y - FOOTER_LINES - 1, line = 0;
    int beyond = (int)json_object_size(screen->explanation) - room;
    screen->scrolled = KW_MAX(KW_MIN(screen->scrolled, beyond), 0);
    const char *name;
    json_t *value;
    json_object_foreach (screen->explanation, name, value)
        if (line++ >= screen->scrolled && line <= screen->scrolled + room)
            put(screen, 0, " %-18s %s", name, kw_json_text(screen->explanation, name));
    if (screen->scrolled < beyond)
        put(screen, COLOR_PAIR(HEADING_COLOR), " and %d more lines", beyond - screen->scrolled);
    draw_footer(screen, screen->explained, " Up/Down scroll  Esc back  q quit");
}

static void draw(struct screen *screen)
{
    kw_panes_fill(screen->panes, screen->fleet, (size_t)KW_MAX(COLS - 1, 1));
    find_selection(screen);
    erase();
    screen->y = 0;
    if (screen->poller_count > 1)
        put(screen, A_REVERSE, " keyweir top  %zu proxies", screen->poller_count);
    else
        put(screen, A_REVERSE, " keyweir top  %s", screen->pollers->proxy->name);
    KW_SCOPED_BUF(summary);
    kw_view_add_summary(&summary, screen->fleet);
    put(screen, A_BOLD, "%s", kw_text_of(&summary));
    if (screen->explainer)
        draw_explanation(screen);
    else
        draw_tables(screen);
    refresh();
}

static void close_explanation(struct screen *screen)
{
    json_decref(screen->explained);
    json_decref(screen->explanation);
    screen->explained = screen->explanation = NULL;
    screen->explainer = NULL;
    screen->scrolled = 0;
}

static void open_explanation(struct screen *screen)
{
    json_t *row = selected_row(screen);
    for (size_t i = 0; json_object_get(row, "key_id") && i < screen->poller_count; i++)
        if (!strcmp(screen->pollers[i].proxy->name, kw_json_text(row, "proxy")))
            screen->explainer = &screen->pollers[i];
    if (screen->explainer) {
        screen->explained = json_incref(row);
        kw_poller_ask(screen->explainer, row);
    }
}

static void on_explanation_key(struct screen *screen, int key)
{
    if (key == KEY_DOWN || key == KEY_UP)
        screen->scrolled += key == KEY_DOWN ? 1 : -1;
    else if (key == KEY_NPAGE || key == KEY_PPAGE)
        screen->scrolled += key == KEY_NPAGE ? LINES / 2 : -LINES / 2;
    else if (key == ESCAPE || key == '\n' || key == KEY_LEFT || key == KEY_BACKSPACE)
        close_explanation(screen);
}

static void on_table_key(struct screen *screen, int key)
{
    unsigned before = next_pane(screen, KW_PANES - 1);
    if (key == KEY_DOWN && screen->row + 1 < count_rows(screen, screen->pane))
        select_row(screen, screen->pane, screen->row + 1);
    else if (key == KEY_DOWN || key == '\t')
        select_row(screen, next_pane(screen, 1), 0);
    else if (key == KEY_UP && screen->row)
        select_row(screen, screen->pane, screen->row - 1);
    else if (key == KEY_UP || key == KEY_BTAB)
        select_row(screen, before, key == KEY_UP ? count_rows(screen, before) - 1 : 0);
    else if (key == 's')
        screen->panes[screen->pane].sorting++;
    else if (key == 'r')
        screen->panes[screen->pane].reversed ^= true;
    else if (key == '\n' || key == KEY_RIGHT)
        open_explanation(screen);
}

static int read_key(void)
{
    int key = getch();
    return key == 'j' ? KEY_DOWN : key == 'k' ? KEY_UP : key == KEY_ENTER ? '\n' : key;
}

static void interact(struct screen *screen)
{
    for (int key = KEY_RESIZE; key != 'q' && key != CONTROL_C; key = read_key()) {
        bool due = kw_clock_us() / 1000 >= screen->refresh_ms;
        if (key == ERR && !isatty(STDIN_FILENO)) /* the terminal has hung up */
            return;
        if (screen->explainer)
            on_explanation_key(screen, key);
        else
            on_table_key(screen, key);
        if (due)
            collect(screen);
        if (due || key != ERR || screen->explainer)
            draw(screen);
    }
}

static void set_up_terminal(void)
{
    raw();
    noecho();
    keypad(stdscr, TRUE);
    timeout(KEY_WAIT_MS);
    set_escdelay(KEY_WAIT_MS / 2);
    curs_set(0);
    if (getenv("NO_COLOR") || start_color() == ERR)
        return;
    use_default_colors();
    init_pair(HEADING_COLOR, COLOR_CYAN, -1);
    init_pair(ALARM_COLOR, COLOR_RED, -1);
}

bool kw_screen_run(struct kw_poller *pollers, size_t count)
{
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    if (!terminal)
        return false;
    set_up_terminal();
    /* A poller reports each failure on standard error, which would write over the tables. */
    int errors = dup(STDERR_FILENO), nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDERR_FILENO);
    close(nowhere);

    struct screen screen = {.pollers = pollers, .poller_count = count};
    if (count > 1)
        napms(KEY_WAIT_MS); /* for the others' first answers */
    interact(&screen);
    close_explanation(&screen);
    json_decref(screen.fleet);
    json_decref(screen.trails);
    kw_buf_free(&screen.selected);
    endwin();
    delscreen(terminal);
    dup2(errors, STDERR_FILENO);
    close(errors);
    return true;
}
