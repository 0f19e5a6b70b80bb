#pragma once

// All that the commands write goes through here, so that nobody's text can steer a terminal and
// lines from several threads stay whole. Every function is thread-safe.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tessera {

// The text on one line, with control characters, direction overrides and bytes that are not UTF-8
// spelled out, as in `\x1b`.
std::string Printable(std::string_view text);

// Both write the lines of `text`, made printable, above the status line. Results go to standard
// output, and notes to standard error.
void PrintResult(std::string_view text);
void PrintNote(std::string_view text);

// To standard output. What Printable would spell out becomes a JSON escape, so no value changes.
void PrintJson(std::string_view json);

// A result that is one piece of text: as it is, or as the JSON object {name: value}.
void PrintValue(std::string_view name, std::string_view value, bool json);
// Several: one on each line, or as one JSON object.
void PrintValues(const std::vector<std::pair<std::string_view, std::string_view>>& values,
                 bool json);

// Throws std::runtime_error if a result could not be written.
void CheckResultsWritten();

// The width of the terminal at standard error, or 0 if there is none that can redraw a line.
int TerminalWidth();

// Keeps `line` at the bottom of that terminal until the next call. An empty one removes it.
void ShowStatusLine(std::string_view line);

}  // namespace tessera
