#pragma once

namespace tessera {

// What a file says that a column holds, from the narrowest on. The cells of text files and of
// partition folders have no type, and are kText.
enum class StoredType { kBoolean, kInteger, kFloat, kString, kText, kUnusable };

}  // namespace tessera
