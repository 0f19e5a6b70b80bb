#pragma once

// What names and cells look like to a person.

#include <string_view>

namespace tessera {

// As `user_id`, `movieId`, `Zip Code` or `item`, but not `user_age` or `paid`.
bool IsNamedLikeId(std::string_view name);
// As `timestamp`, `created_at` or `OrderDate`, but not `watch_time`.
bool IsNamedLikeTime(std::string_view name);

// From 1995 to 2065, in seconds since 1970 or their thousandths, millionths or billionths.
bool AreTimesSince1970(double least, double most);
// It starts as `2024-01-31`, `31.01.2024`, `1/31/2024` or `Jan 31, 2024` do.
bool LooksLikeDate(std::string_view text);
// As `1,234.5`, `1.234`, `12%` or `$3`.
bool LooksLikeWrittenNumber(std::string_view text);
// As `007`.
bool HasLeadingZero(std::string_view text);

}  // namespace tessera
