// The worker as a process: its signals, and starting it afresh.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace tessera {

// On SIGTERM, SIGINT or SIGHUP, calls `say_farewell` with the signal's name on another thread, and
// ends the process two seconds after `grace` if nothing else has. Call it once.
void HandleExitSignals(std::chrono::milliseconds grace,
                       std::function<void(const std::string& signal_name)> say_farewell);

// 128 plus the number of the signal that was caught, as shells report it, or 0.
int SignalExitCode();

// Replaces this process with a new run of the same program, with the same pid and only the three
// standard descriptors. Exits instead if a signal was caught. Throws std::system_error.
[[noreturn]] void StartAfresh(char** argv);

// Undoes what StartAfresh does to the name that `ps` and `top` show.
void RestoreProcessName(const char* argv0);

}  // namespace tessera
