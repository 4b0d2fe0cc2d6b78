# A first search: 1,797 small images of digits, with nothing to download.
data digits

model {
  conv[0..2] units=16:64:16 padding=same
  dense units=32:256:32 dropout=0:0.4:0.1
}

train lr=1e-3:1e-2:log epochs=15
search trials=20
