"""The vocabulary of the privacy policy: lower case, without accents, adjacent words joined."""


def _parse_terms(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Secrets, contact details, official numbers and health data.
IDENTIFIERS = _parse_terms("""
    password passwd pwd passphrase passcode pass pw secret token credential apikey
    accesskey privatekey licensekey authkey signingkey encryptionkey sessionkey sshkey
    authorization bearer jwt cookie sessionid otp totp salt pin cvv cvc recoverycode
    resetcode
    passwort kennwort motdepasse motpasse mdp contrasena senha wachtwoord haslo losenord
    sifre пароль 密码 密碼 パスワード 비밀번호
    email mail courriel correo phone telephone tel mobile cellphone msisdn fax telefon
    telefono telefone telefoon celular handynummer телефон почта
    电话 電話 手机 邮箱 メール 전화 이메일
    address addr street adresse anschrift strasse direccion endereco indirizzo adres
    адрес 地址 住所 주소 ip ipaddress imei
    ssn socialsecurity nationalid taxid passport passeport pasaporte reisepass
    driverslicense driverlicense licensenumber nino nhsnumber mrn dni nif cpf curp bsn
    pesel aadhaar codicefiscale personnummer паспорт 身份证
    iban cardnumber cardnum cardno creditcard ccnumber ccnum pan accountnumber
    bankaccount kontonummer kreditkarte tarjeta
    diagnosis diagnose diagnostico dob birthdate datebirth birthday geburtsdatum
""")

# Columns in which even a number of three digits is a secret.
SHORT_SECRETS = _parse_terms("cvv cvc pin")

BIRTH_DATES = _parse_terms("""
    dob birth birthdate birthday born geburtsdatum naissance nacimiento nascimento
""")

# Words that mean a person's name wherever they occur.
PERSON_NAMES = _parse_terms("""
    firstname lastname fullname middlename givenname familyname maidenname surname
    forename nickname username fname lname login screenname billingname shippingname
    shipname cardholder accountholder
    vorname nachname familienname benutzername prenom nomfamille nomcomplet apellido
    nombrecompleto sobrenome nomecompleto cognome voornaam achternaam imie nazwisko
    fornamn efternamn soyad soyadi фамилия фио отчество 姓名 氏名 이름 성명
""")

# Words for "name", which may be that of a person or of a thing.
NAME_WORDS = _parse_terms("name nom nombre nome naam namn navn nazwa isim имя 名前 名字")

FILLER_WORDS = _parse_terms("""
    display legal real preferred raw clean normalized de del du da do of to
""")

IMPERSONAL_VERBS = _parse_terms("""
    sort sorted order group grouped filter paid pay ship shipped caused triggered
""")

# Words that always mean a person.
PERSON_ROLES = _parse_terms("""
    person people patient user employee staff student pupil teacher doctor physician
    nurse clinician passenger applicant candidate author assignee recipient beneficiary
    spouse mother father guardian victim suspect defendant borrower salesperson salesrep
    technician cashier resident voter donor
    mitarbeiter benutzer arzt utilisateur employe personne paciente usuario empleado
    persona pessoa funcionario paziente utente dipendente medewerker gebruiker pacjent
    пациент сотрудник пользователь 患者 用户 员工
""")

# Words that mean a person, an organization or a program.
AMBIGUOUS_ROLES = _parse_terms("""
    customer client contact member owner manager agent driver operator rep buyer seller
    sender guest holder subscriber reviewer approver reporter requester assigned payee
    payer player child parent courier worker officer inspector analyst engineer kin
    winner loser director actor coach writer artist composer emp cust pt usr
    kunde kunden ansprechpartner cliente klant klient клиент 客户 顧客
""")

# Words for things, whose names are ordinary categories.
THINGS = _parse_terms("""
    product item article sku supplier vendor manufacturer brand company organization
    business store shop warehouse carrier airline airport station site school hospital
    country city town county state region district borough street place location
    category categories department team plan campaign project course event model device
    app service file table column host species breed movie film book album track title
    genre playlist plant facility venue hotel restaurant listing office branch channel
    game drug medicine material tag feature metric job task
    produkt artikel lieferant firma stadt land produit fournisseur ville pays producto
    proveedor empresa ciudad pais produto fornecedor prodotto fornitore
""")

# A name that ends with one of these describes a person or a secret, and does not hold one.
ATTRIBUTES = _parse_terms("""
    type kind status category class segment tier level role group count length verified
    valid enabled flag consent provider domain carrier brand model os platform version
    method channel source format algorithm scope service plan campaign template country
    state region city county language locale gender currency mode result frequency
    preference priority reason size device browser date time at
""")

VERSIONS = _parse_terms("version build release firmware commit revision")

# Short terms that are distinctive enough to match as part of a longer word.
SHORT_STEMS = _parse_terms("name naam email phone token secret passwd apikey kunden")

NAME_PARTICLES = _parse_terms("van von der den de del da dos di la le bin al")

# Common given names, for columns whose own name says nothing.
GIVEN_NAMES = _parse_terms("""
    aaron adam ahmed aisha alan albert alejandro alessandro alex alexander ali alice
    amanda amy ana andrea andreas andrew angela anna anne anthony antonio arjun ashley
    barbara ben benjamin betty bob brian bruno camille carlos carmen carol catherine
    charles chen chloe chris christopher claire claudia daniel david deborah dennis
    diana diego dmitri donald donna dorothy edward elena elizabeth emily emma eric erik
    eva fatima felix fernando francesco francisco frank gabriel gary george giovanni
    giulia giuseppe grace hannah hans heather helen henry hiroshi ian ingrid isabel
    isabella ivan jack jacob james jan jane janet jason javier jean jeffrey jennifer
    jessica joao john jonas jonathan jorge jose joseph joshua juan julia julie jurgen
    karen karl kate katherine kenneth kevin kimberly klaus lars laura lena leo liam
    linda lisa luca lucas lucia luis lukas manuel marco margaret maria marie mario mark
    marta martin mary matthew mehmet mei melissa mia michael michelle miguel mohamed
    mohammed muhammad nancy natalia nicholas nicole nina noah olga oliver olivia omar
    pablo patricia patrick paul pedro peter pierre priya rachel rahul raj rebecca
    richard robert ronald ruth ryan samantha samuel sandra sara sarah scott sergei
    sharon sofia sophia sophie stefan stephanie stephen steven susan thomas timothy tom
    wei william yuki yusuf zoe
""")
