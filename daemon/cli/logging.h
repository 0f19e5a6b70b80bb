#pragma once

#include "daemon/launcher/supervisor.h"

namespace tessera {

enum class LogDetail { kWarnings, kEvents };

// Sends spdlog's default logger, which the coordinator uses, through PrintNote.
void StartLogging(LogDetail detail);

// Prints each of the workers' streams to ours, and the supervisor's own news to standard error.
SupervisorEvents PrintingSupervisorEvents();

}  // namespace tessera
