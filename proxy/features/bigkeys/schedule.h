/* Runs the policy's scheduled scans, purges and trims, each on one proxy of a fleet. */
#pragma once

struct kw_worker;

/* For the control worker. */
void kw_schedule_tick(struct kw_worker *control);
void kw_schedule_reconfigure(struct kw_worker *control);
void kw_schedule_stop(struct kw_worker *control);
