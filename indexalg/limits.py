"""Limits on input and on effort, all far above what a real layout needs."""

# Input past one of these is refused.
MAX_TEXT_LENGTH = 100_000
MAX_DEPTH = 256  # of nested operators
MAX_TERMS = 2048  # in one sum, products multiplied out
MAX_DEGREE = 64  # factors in one product
MAX_NESTED_DEGREE = 1024  # the same, counting the products within its factors
MAX_EXPONENT = 16  # on a base that is not a constant
MAX_SHIFT = 1024
MAX_INTEGER_BITS = 4096
MAX_RANK = 256
MAX_TABLE_ENTRIES = 1 << 26
MAX_TABLE_AXES = 26
MAX_TRITON_TABLE_ENTRIES = 1 << 16  # of a table that is written into Triton code
MAX_PATHS = 256  # through the `if`s of a traced function

# Past one of the rest, an answer is undecided, or is exact but longer.

MAX_WORK = 1_600_000  # steps of any kind in one call; see `budget`

# Rewriting and proving
MAX_RESIDUE_TERMS = 4  # of a numerator whose coefficients are reduced; each doubles the choices
MAX_WINDOWS = 12  # assumed bounds on sums that are tried together; each doubles the work
MAX_PROOF_WORK = 1500  # steps in the search behind one inequality that a rewrite rule needs
MAX_NESTED_PROOFS = 2  # such searches, one within another
MAX_PROOF_STEPS = 24  # operators that are taken out of one inequality and of those that it leads to
MAX_PROOF_SAMPLES = 4  # points at which a goal is tested before a proof is sought
MAX_PROOF_SAMPLE_TRIES = 16  # to find such points that meet the assumptions
MAX_MULTIPLES = 16  # indices and sizes that are written as products
MAX_CASES = 32  # that an expression is split into
MAX_FACTOR_VALUES = 4  # of a factor or a divisor that is split into a case for each
MAX_BITS = 256  # of a number that is solved bit by bit

# Deciding a claim
MAX_SEARCH_WORK = 300_000  # steps in the search by cases and linear systems, for one claim
MAX_QUICK_SEARCH_WORK = 40_000  # where the claim is only one of several guesses
MAX_SEARCH_DEPTH = 40  # splits in a row
MAX_INEQUALITIES = 400  # that one elimination may leave
MAX_PRODUCT_FACTS = 60  # products of two facts, in one linear system
MAX_SPLIT_VALUES = 16  # of a factor, a remainder or a sum whose values are tried one by one
MAX_SMT_WORK = 4_000_000  # z3's resource limit
MAX_SMT_SECONDS = 1.5  # of processor time, for the work that z3 does not count
MAX_SMT_ATOMS = 2000  # in a claim that is put to z3
MAX_SMT_LISTED = 1 << 12  # values of an operator that z3 is told one by one
MAX_CORNERS = 256  # of a domain with conditions, at which a guard or an output is looked at
MAX_CORNER_ORDERS = 6  # orders of the indices in which those corners are sought
MAX_CONDITIONS_IN_SUBSETS = 3  # with no more than these, `simplify` tries each subset of them

# Inside PyTorch's compiler
MAX_INDUCTOR_WORK = 300_000  # steps on one index; past it, Inductor's own result is kept
MAX_SIZES_IN_GUARD = 2  # of an equation that is assumed

# Inverting
MAX_SOLVER_STEPS = 5000  # facts learned in one derivation
MAX_DEDUCTIONS = 400  # consequences tried where the main rules are stuck
MAX_MODULI = 12  # that one sum is reduced by
MAX_REDUCED_TERMS = 12  # of such a sum; the moduli come from pairs of them
MAX_SOLVED_CASES = 8  # of a piecewise inverse
MAX_COMPARED_REQUIREMENTS = 24  # parts of a padding predicate that are compared by proof
MAX_LOST_DIGITS = 12  # that are added to a map in the search for a collision
MAX_COLLISION_STRIDES = 6  # of one sum, whose ratios suggest how far to move a digit
MAX_COLLISION_STEPS = 24  # distances that are tried, each way
MAX_COLLISION_MOVES = 50_000  # atoms evaluated in moving those digits

# Listing and sampling
MAX_ENUMERATED = 1 << 20  # points that an analysis may list where its rules are stuck
MAX_LISTED_CELLS = 1 << 34  # of a layout that only listing can show to be injective
MAX_LISTED_TO_ANSWER = 1 << 25  # the same where no array is moved, which would take as long
MAX_LISTED_FOR_PADDING = 1 << 16  # cells on which the parts of a predicate are compared
MAX_LISTED_PER_SIZE = 1 << 14  # points listed at one choice of the sizes
MAX_LISTED_PART = 1 << 12  # points in a part that branch and bound lists, and does not halve
MAX_COUNTED_CASES = 256  # choices of remainders in the formula for a count
MAX_COUNTED_ROWS = 1 << 24  # rows that are listed for a count that has no formula
MAX_TABULATED = 1 << 16  # values of the digits that are inverted by a table, for want of a rule
MAX_GUESSED_BOUNDS = 4  # that fit the samples, and that a proof is tried for
MAX_PARTS = 1000  # that branch and bound looks at
MAX_POINTS_PER_CHUNK = 1 << 18  # listed at once
MAX_NEARBY_POINTS = 512  # listed at a corner, before anything harder is tried
MAX_SAMPLED_POINTS = 64  # corners and scattered points
MAX_SAMPLED_SIZES = 60  # choices of the sizes in the search for a counterexample
MAX_FIRST_SAMPLED_SIZES = 4  # of those, tried for a collision before any hard rule is
MAX_QUICKLY_SAMPLED_SIZES = 12  # where each choice takes a search of its own
MAX_EXAMPLE_ENTRIES = 1 << 16  # of a declared table in a sample or a counterexample
MAX_SIZE_CANDIDATES = 2000  # random choices, of which those are the allowed ones
MAX_SOLVING_CASES = 64  # of strides and slopes that fail together, planned for in a signature

# Planning a copy
MAX_PIECES = 128  # loop nests in one plan
MAX_PLAN_EFFORT = 30_000  # terms that one plan simplifies
BASE_PLAN_EFFORT = 3000  # what a small copy gets of that
ITEMS_PER_PLAN_EFFORT = 1000  # a larger one gets a term more for each so many items
MAX_GAP_STEPS = 2000  # in writing the padding as boxes
MAX_LISTED_FOR_GAPS = 1 << 16  # cells of an irregular piece, to see whether it fills a box
MAX_BOXES_PER_CHUNK = 16  # of a Dask or a zarr array; each is planned on its own
MAX_LISTED_FOR_CHUNKS = 1 << 22  # indices, to find exactly the chunks that each chunk reads
MAX_OVERLAP_WORK = 10_000  # in numpy's exact test; past it, two arrays are taken to overlap

# Writing loops
MAX_LOOP_PROOF_WORK = 5000  # steps in the search that shows one bound or guard to be idle
MAX_PAIRED_BOUNDS = 8  # pairs of a lower and an upper bound; with more, idle ones are dropped first
MAX_LOOP_CASES = 4  # remainders of a tile's size that each get their own loops
MAX_PACKER_LOOPS = 16  # that a generated packer's are cut into, before it is tiled
MAX_QUOTIENT_LOOPS = 8  # that are added to one nest

# The test harness
MAX_CHECKED_CELLS = 1 << 24  # of a layout that is checked; a larger one is refused
MAX_TRIALS = 160  # choices of the sizes at which a symbolic layout is checked
MAX_TRIALS_WITH_TABLES = 48  # as each is derived anew
MAX_TABLE_DRAWS = 32  # for one trial, until the entries meet the assumptions
MAX_SAMPLED_CELLS = 1 << 60  # of a layout whose index code is checked on a sample
MAX_SAMPLED_INDICES = 64  # of each kind, in a layout that is too large to list
MAX_CELLS_IN_ALL_TRIALS = 1 << 22
MAX_CELLS_PER_TRIAL = 1 << 20
MAX_CELLS_OF_SMALLEST_TRIAL = 1 << 17  # so that several tiles fit in one trial
MAX_TRIAL_CANDIDATES = 1000  # of which those are the ones that fit
MAX_SAMPLED_TRIALS = 8  # about so many come from sampling the sizes, and not from the tiles
MAX_TRIED_TILES = 16  # in the search for an extent that is a whole number of tiles
MAX_TRIAL_REPAIRS = 8  # changes to one choice of the sizes, towards meeting the assumptions
MAX_DRAWN_STEPS = 64  # each nests a drawn map deeper, and Python reads only so many brackets
MAX_DRAWN_TEXT = 4000  # characters of a drawn map; a step may double them

# Pictures
MAX_GRID_ROWS = 36
MAX_GRID_COLUMNS = 72
MAX_GRID_CELLS = 1056  # room for a 32 by 32 tile with a padded pitch
MAX_DENSE_SIDE = 256  # rows, and columns, of a grid whose cells have no labels
MAX_DENSE_CELLS = 1 << 15
MAX_WINDOW_CELLS = 512  # shown of a layout that does not fit a grid
MAX_LISTED_FOR_PICTURE = 1 << 18  # indices that are listed where there is no inverse

# Thread layouts
MAX_TILE_ELEMENTS = 1 << 20  # of a tile, or values of all threads; more are refused
MAX_OFFSET_BITS = 56  # of a coordinate or an offset, so that its bytes can be counted in int64
MAX_SWIZZLE_WORK = 12_000_000  # lanes counted for one family of layouts, in `find_swizzle`
MAX_DESCENTS = 40  # towards the best xor of one arrangement
MAX_DESCENTS_IN_PLACE = 4  # the first of those, which keep each word in its line
MAX_SWIZZLED_BITS = 24  # of an offset, within which `to_cute` looks for a swizzle
MAX_SHOWN_LINES = 64  # rows, and columns, in a picture of threads or banks
MAX_SHOWN_CELLS = 2048

# Regions
MAX_REGIONS = 1 << 18  # in one image or preimage, before they are merged
MAX_LISTED_FOR_REGION = 1 << 24  # values of the indices that the outputs tie together
MAX_CUTS_BEFORE_LISTING = 300  # along the digits, if the indices are few enough to list
MAX_REGION_CUTS = 5000  # and if they are not
MAX_ROW_CASES = 16  # in which quotients of few values are taken one value at a time
MAX_OVERLAPPING_REGIONS = 500  # that are compared in pairs, for a map that is not injective

# Inferring a formula
MAX_INFERRED_ELEMENTS = 1 << 28  # a larger shape is refused
MAX_INFERRED_RANK = 31  # so is one of more axes than every numpy takes
MAX_CLOSELY_PROBED = 1 << 20  # elements, up to which a packer gets twice the calls as a check
MAX_ASSORTED_CALLS = 32  # in which a packer of few elements is shown the values of its dtype
MAX_SCATTERED_POINTS = 256  # pairs of neighbours on each axis, on which a guess is first tested
MAX_SAMPLED_EXTENTS = 1 << 22  # their sum; longer axes are only searched for digits and tables
MAX_UNDONE_STEPS = 8  # of a packer, in a row
MAX_UNDOING_WORK = 50_000_000  # values computed in the search for those steps
MAX_TRIED_OFFSETS = 8  # below the least value of an axis, which need not come from the index 0
MAX_TRIED_PITCHES = 8  # the commonest differences between neighbours
MAX_TRIED_SEAMS = 8  # places on an axis where a branch is tried
MAX_STARTING_ELEMENTS = 1 << 20  # in the search for sizes at which a packer runs
MAX_FITTING_ROUNDS = 6  # each at new sizes, after a formula for all sizes failed a check
MAX_FITTED_ELEMENTS = 1 << 16  # past which those sizes do not grow, unless the tiles are large
MAX_LIFTING_WORK = 50_000  # factors looked through in one round, for the strides of that formula
MAX_ELEMENTS_IN_CHECKS = 1 << 20  # of such a formula, over its count of symbolic axes
MAX_ELEMENTS_IN_LARGE_CHECKS = 1 << 24  # the same, however large its least shape is
MAX_RAGGED_BLOCK = 256  # that a table repeats in, unless its length divides the extent
