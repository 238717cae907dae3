/* Whether a client's login may run the proxy's scripts, and reach the keys that they use. Redis
 * still checks every command; this only chooses the way that will work. */
#pragma once

#include "proxy/conn/clients/client.h"

enum kw_script_access {
    KW_SCRIPTS_UNKNOWN = -1,
    KW_SCRIPTS_DENIED, /* these three are replies of lua/rights.lua */
    KW_SCRIPTS_SOME_KEYS,
    KW_SCRIPTS_ALL_KEYS,
};

enum kw_script_access kw_script_access_of(const struct kw_client *client);

/* Parks the client, and says no, until it is known. The call has a key. */
bool kw_script_access_ready(struct kw_client *client, const struct kw_call *call);

/* Redis has refused a script that the login was thought to be allowed. */
void kw_script_access_doubt(const struct kw_client *client);
