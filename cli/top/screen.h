/* `top` on a terminal. */
#pragma once

#include "cli/top/poller.h"

/* Draws and reads keys until the user quits. Returns false if the terminal cannot be used. */
bool kw_screen_run(struct kw_poller *pollers, size_t count);
