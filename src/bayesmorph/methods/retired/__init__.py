"""What only old model files need: the migrations, and the predictors that no fit produces now.

Only the loader imports these modules, and it imports all of them. To retire a predictor, move it here with
its `@stored`. To retire a branch of one, put that in a subclass here, under `@variant_of`.
"""
