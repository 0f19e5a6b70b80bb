#pragma once

#include <functional>
#include <string>

namespace tessera {

// Sends spdlog's default logger to standard error, at the level that SPDLOG_LEVEL names. Returns a
// function, safe from any thread, that gives the last lines from `info` up, whatever that level.
std::function<std::string()> StartWorkerLog();

}  // namespace tessera
