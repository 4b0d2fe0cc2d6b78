# The space of FCNet (Klein and Hutter, 2019). Its tables hold final scores only.
data shape=9 outputs=1

model {
  dense name=first units=16:512:x2 activation=relu|tanh dropout=0|0.3|0.6
  dense name=second units=16:512:x2 activation=relu|tanh dropout=0|0.3|0.6
}

train lr=5e-4|1e-3|5e-3|1e-2|5e-2|1e-1 schedule=cosine|constant batch=8:64:x2 epochs=1
minimize val_loss
