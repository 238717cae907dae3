#pragma once

#include "proxy/jobs/order.h"
