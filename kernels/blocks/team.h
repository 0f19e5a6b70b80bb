#pragma once

// Each operation is written once, for the CPU and the GPU, as a pair of functions:
//
//   TeamWork WorkOf(operation)     cuts it into items that are independent, such as rows.
//   Apply(operation, team, item)   carries out one item.
//
// A team is the lanes of a CPU's vector, or some threads of a warp. Its members all run Apply, and
// share the loops that are written as these calls:
//
//   ForEach(count, body)                    body(i)
//   Sum(count, term), Max(count, term)      over term(i); every member gets the result
//   SumColumns(rows, columns, term, store)  store(c, the sum over r of term(r, c))
//   SumRows(rows, columns, term, store)     store(r, the sum over c of term(r, c))
//
// The order of a sum depends on its sizes alone. An index of these loops always falls to the same
// member, which may so read what it has written there. Outside them, only the member for which
// leads() is true writes. Exp(x) is the team's fastest exponential, for x <= 0.

#include <cstdint>

#include "kernels/operands.h"

#ifdef __CUDACC__
#define TESSERA_TEAM_CODE __device__ __forceinline__
#else
#define TESSERA_TEAM_CODE inline
#endif

namespace tessera::teams {

struct TeamWork {
  int64_t items = 0;
  int64_t lanes = 0;   // How many members an item can keep busy.
  int64_t floats = 0;  // About how many an item reads and writes.
};

inline TeamWork RowWork(const Matrix& matrix, int64_t passes) {
  return {matrix.rows, matrix.columns, passes * matrix.columns};
}

TESSERA_TEAM_CODE float* RowAt(const Matrix& matrix, int64_t row) {
  return matrix.data + row * matrix.stride;
}

template <typename Team>
TESSERA_TEAM_CODE float Dot(const Team& team, int64_t count, const float* left,
                            const float* right) {
  return team.Sum(count, [=](int64_t index) { return left[index] * right[index]; });
}

// Zeroes values[begin, end).
template <typename Team>
TESSERA_TEAM_CODE void Clear(const Team& team, float* values, int64_t begin, int64_t end) {
  team.ForEach(end - begin, [=](int64_t index) { values[begin + index] = 0; });
}

}  // namespace tessera::teams
