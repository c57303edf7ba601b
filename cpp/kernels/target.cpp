// Compiled once for each instruction set, with KNN_TARGET naming it.
#include "kernels/byte_matrix.hpp"
#include "kernels/confirm_all.hpp"
#include "kernels/confirm_bytes.hpp"
#include "kernels/learning.hpp"
#include "kernels/matrix.hpp"
#include "kernels/screen.hpp"
#include "kernels/split.hpp"
#include "kernels/walk.hpp"
//
#include "kernels/formulas.hpp"

#define KNN_QUOTE(name) #name
#define KNN_NAME(name) KNN_QUOTE(name)

namespace knn::KNN_TARGET {

template <>
constexpr WalkKernels walk_kernels<Product> = {};  // Products never use a tree.

template <class Formula>
constexpr ScreenKernels fine_screen() {
  if constexpr (Formula::norm == 2 && has_paired_products) {
    return Screen<FineCodes, typename Formula::CodeBounds>::kernels;
  } else {
    return {};
  }
}

template <class Formula, class Codes>
constexpr FormulaKernels formula_kernels = {
    confirm<Formula>,
    confirm_bytes<Formula>,
    confirm_shared<Formula>,
    confirm_all<Formula>,
    Screen<Codes, typename Formula::CodeBounds>::kernels,
    fine_screen<Formula>(),
    Screen<Float32Values<Formula>, typename Formula::FloatBounds>::kernels,
    Matrix<Formula, float>::kernels,
    Matrix<Formula, double>::kernels,
    ByteMatrix<Formula>::kernels,
    walk_kernels<Formula>,
};

// Constant data: no code of this target runs before the CPU has been checked.
extern constexpr Kernels kernels = {
    KNN_NAME(KNN_TARGET),
    tile_queries,
    scratch_bytes,
    load_row,
    take_roots,
    kth_least,
    opening_limit,
    list_opening,
    sort_roughly,
    count_smaller,
    {
        formula_kernels<SquaredL2, ScaledCodes>,
        formula_kernels<L1, GridCodes>,
        formula_kernels<Product, ScaledCodes>,
    },
    Matrix<UnfusedProduct, double>::kernels,
    split_kernels<float>,
    split_kernels<double>,
    {
        peak_loop<DotStep>,
        peak_loop<SadStep>,
        peak_loop<RealStep<Product, float>>,
        peak_loop<RealStep<Product, double>>,
        peak_loop<RealStep<L1, float>>,
        peak_loop<RealStep<L1, double>>,
    },
    {add_hinges, add_links, add_product},
};

}  // namespace knn::KNN_TARGET
